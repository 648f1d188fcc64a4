"""Choose what to measure next."""
