"""`autotune export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.core.errors import InputError, not_known
from autotune.profile import exporters
from autotune.profile.document import load_profile
from autotune.profile.exporters.base import Export, Request
from autotune.profile.exporters.folder import default_folder, write_folder

_FORMATS = (*exporters.EXPORTERS, "landscape")


def export(
    path: Annotated[Path, typer.Argument(metavar="PROFILE|DIR")],
    format_name: Annotated[
        str, typer.Option("--format", metavar="NAME", help=", ".join(_FORMATS))
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write files here instead of printing.")
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Open MPI: the job's node count.")
    ] = None,
    container: Annotated[
        str, typer.Option(metavar="NAME", help="kubernetes: the container to patch.")
    ] = Request.container,
) -> None:
    """Write a profile, or a run's measurements, in another format."""
    name = format_name.lower()
    if name not in _FORMATS:
        raise InputError(not_known("--format", format_name, _FORMATS))
    if name == "landscape":
        from autotune.store.folder import RunFolder

        table = RunFolder(path.parent if path.is_file() else path).landscape().to_csv()
        exported = Export(files={"landscape.csv": table.encode()})
    else:
        profile = load_profile(path)
        request = Request(profile=profile, nodes=nodes, container=container)
        exported = exporters.export(name, request)
        if not exporters.EXPORTERS[name].is_text:
            out = out or default_folder(profile.path or path)
    if out:
        write_folder(exported.files, out)
        print(out)
    else:
        print(exported.text(), end="")
    for warning in exported.warnings:
        print(f"warning: {warning}", file=sys.stderr)
