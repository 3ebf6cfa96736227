"""What runs inside a job on a cluster. It needs only Python 3.6 and its standard library."""
