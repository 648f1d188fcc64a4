"""Look up, export and apply rules. Needs only the standard library."""
