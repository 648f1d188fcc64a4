"""Time collectives on a rank.

This package is zipped into each run folder with one library's worker half. They run where autotune
is not installed, on Python 3.9, so they import only each other, and numpy with mpi4py or torch.
"""
