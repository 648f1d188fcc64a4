"""Look inside textbook algorithms: the time of their phases, and where their bytes travel."""
