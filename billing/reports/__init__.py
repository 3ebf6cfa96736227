"""The staff's report on the fleet: what is sold, used and earned, and what is left."""
