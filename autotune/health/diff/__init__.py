"""Compare two runs, or two profiles."""
