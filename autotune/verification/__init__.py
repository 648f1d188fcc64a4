"""Measure a profile again, against today's default."""
