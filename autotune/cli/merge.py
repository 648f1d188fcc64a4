"""`autotune merge`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import option
from autotune.core.errors import plural
from autotune.core.files import write_new
from autotune.profile import merging
from autotune.profile.document import load_profile, to_json


def merge(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PROFILE", help="Profiles, or their run folders.")
    ],
    out: Annotated[Path | None, option("FILE", "A new file. Default: standard output.")] = None,
) -> None:
    merged = merging.merge([load_profile(path) for path in paths])
    if out is None:
        print(to_json(merged), end="")
        return
    write_new(out, to_json(merged), "--out")
    scales = plural(len({rule.scale for rule in merged.rules}), "scale")
    print(f"{out}: {plural(len(merged.rules), 'rule')} at {scales}")
