"""What the tuner needs from any library, live or replayed."""
