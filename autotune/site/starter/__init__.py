"""A first spec and cluster file, from this machine or from PICO's descriptors."""

from collections.abc import Sequence
from pathlib import Path

from autotune.core.files import check_is_new, write_new
from autotune.site.starter.detection import detect
from autotune.site.starter.draft import Draft
from autotune.site.starter.pico import convert

FILE_NAMES = ("spec.yaml", "cluster.yaml")


def write_starter(out: Path, descriptors: Sequence[Path] = ()) -> Draft:
    """Write both files into the folder `out`, or neither if one is there already."""
    for name in FILE_NAMES:
        check_is_new(out / name, "--out")
    draft = convert(descriptors) if descriptors else detect()
    source = ", ".join(map(str, descriptors)) or "this machine's settings"
    for name, text in draft.files(source).items():
        write_new(out / name, text, "--out")
    return draft
