"""Capturing a workload from an unmodified job."""
