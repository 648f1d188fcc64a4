"""`autotune init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from autotune.core.files import check_is_new, write_new
from autotune.core.text import printable
from autotune.site.starter.detection import detect
from autotune.site.starter.pico import convert


def init(
    descriptors: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PICO_FILE", help="PICO descriptors to convert."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(),
) -> None:
    spec, cluster = out / "spec.yaml", out / "cluster.yaml"
    for path in (spec, cluster):  # Write both or neither.
        check_is_new(path, "--out")
    draft = convert(descriptors) if descriptors else detect()
    texts = draft.files(", ".join(map(str, descriptors or ())) or "this machine's settings")
    for path, settings in ((spec, draft.spec), (cluster, draft.cluster)):
        write_new(path, texts[path.name], "--out")
        plain = ", ".join(f"{k} {v}" for k, v in settings.items() if isinstance(v, str | int))
        print(printable(f"Wrote {path}: {plain}" if plain else f"Wrote {path}"))
    for note in draft.notes:
        print(f"Note: {note}")
    words = shlex.join([str(spec), "--cluster", str(cluster)])
    print(f"\nEdit them, then see what a run would do:\n  autotune plan {words}")
