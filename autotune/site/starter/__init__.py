"""A first spec and cluster file, from this machine or from PICO's descriptors."""
