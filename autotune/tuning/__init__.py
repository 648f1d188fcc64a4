"""The tuning loop: launch knobs, search, confirmation."""
