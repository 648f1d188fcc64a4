"""Explain what was measured."""
