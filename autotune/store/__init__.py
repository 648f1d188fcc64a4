"""Keep a run folder."""
