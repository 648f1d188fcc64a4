"""Read the logs of other benchmarks."""
