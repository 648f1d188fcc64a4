"""Examine a machine: bench, import, diagnose and diff."""
