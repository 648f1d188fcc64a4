"""Read a launch command, and get a profile to its ranks."""
