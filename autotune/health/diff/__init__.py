"""Set two runs, or two profiles, side by side."""
