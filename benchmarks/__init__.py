"""Speed comparisons. Run them with `python -m benchmarks`."""
