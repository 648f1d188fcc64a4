"""A toy library: MPI's allreduce after a delay, which a rule can shorten.

This folder is all that a library needs. `registry/sitecustomize.py` has its one registry line.
"""

from autotune.core.library import Traits

TRAITS = Traits(title="Toy", pmi="pmix")
