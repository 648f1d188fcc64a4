"""Running the real job with and without a profile."""
