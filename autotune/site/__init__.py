"""Set a site up: doctor and init."""
