"""Open MPI's own export format."""

from autotune.profile.exporters.base import Exporter, Fragments, rules_files

FRAGMENTS = Fragments({"ompi-rules": Exporter(rules_files)})
