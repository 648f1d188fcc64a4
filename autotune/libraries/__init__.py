"""One folder for each library. Generic code reaches them only through `core.library`."""
