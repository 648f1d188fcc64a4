"""Open MPI."""

from autotune.core.library import Traits

TRAITS = Traits(title="Open MPI", pmi="pmix")
