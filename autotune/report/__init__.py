"""A run, drawn for the terminal, a browser or a paper. Import only the one that you need."""
