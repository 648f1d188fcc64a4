"""Predict times."""
