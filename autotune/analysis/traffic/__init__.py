"""Where an algorithm's bytes travel in a network of nodes and groups."""
