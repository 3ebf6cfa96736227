"""The site file that `moorage apply` reads."""
