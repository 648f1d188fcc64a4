"""`autotune init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from autotune.core.text import printable
from autotune.site.starter import FILE_NAMES, write_starter


def init(
    descriptors: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PICO_FILE", help="PICO descriptors to convert."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(),
) -> None:
    draft = write_starter(out, descriptors or ())
    spec, cluster = (out / name for name in FILE_NAMES)
    for path, settings in ((spec, draft.spec), (cluster, draft.cluster)):
        plain = ", ".join(f"{k} {v}" for k, v in settings.items() if isinstance(v, str | int))
        print(printable(f"Wrote {path}: {plain}" if plain else f"Wrote {path}"))
    for note in draft.notes:
        print(f"Note: {note}")
    words = shlex.join([str(spec), "--cluster", str(cluster)])
    print(f"\nEdit them, then see what a run would do:\n  autotune plan {words}")
