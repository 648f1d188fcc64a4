"""Predict the best configuration for a call that was never measured."""
