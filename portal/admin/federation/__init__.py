"""The live page of the whole federation. Each module reads one part, in a fixed number of queries."""
