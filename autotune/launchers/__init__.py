"""Start ranks somewhere."""
