"""Speed, measured beside a peer in one run. docs/benchmarks.md has the figures."""
