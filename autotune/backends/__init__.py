"""One adapter per library, and one that replays recorded times."""
