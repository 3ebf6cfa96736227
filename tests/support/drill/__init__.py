"""The drill: faults in a doubled installation under load, and what has to hold afterwards."""
