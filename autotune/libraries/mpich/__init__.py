"""MPICH."""

from autotune.core.library import Traits

TRAITS = Traits(title="MPICH", pmi="pmi2", falls_back=True)
