"""What staff's reports keep."""
