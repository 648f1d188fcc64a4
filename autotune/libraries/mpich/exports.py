"""MPICH's own export format, and its additions to the generic ones."""

from pathlib import Path

from autotune.libraries.mpich.rules import FILE_VARIABLES, TARGET
from autotune.profile.exporters.base import Exporter, ExportRequest, Fragments, rules_files


class MpichFragments(Fragments):
    def settings(self, request: ExportRequest, folder: Path) -> dict[str, str]:
        return {FILE_VARIABLES[name]: str(folder / name) for name in request.files}

    def warnings(self, request: ExportRequest) -> list[str]:
        return [
            f"the exported trees build on those in {TARGET.library()}. Export again for any "
            "other MPICH, which may abort on them."
        ]


# The trees fit the MPICH that is installed here, and not the one in a pod's image.
FRAGMENTS = MpichFragments(
    {"mpich-json": Exporter(rules_files, is_text=False), "kubernetes": None}
)
