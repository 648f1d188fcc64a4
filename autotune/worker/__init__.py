"""Time collectives on a rank.

This package is zipped into each run folder and runs where autotune is not installed, so it
imports nothing else of ours, and only numpy with mpi4py or torch.
"""
