"""Run folders: one lifecycle for every kind, with its budget and typed state."""
