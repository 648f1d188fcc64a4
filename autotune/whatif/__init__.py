"""Explain a traced job, and project it under other communication times."""
