"""`autotune audit`: what the ranks of a job loaded and used."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import JsonOption
from autotune.cli.output import print_table
from autotune.profile.audit import audit_job
from autotune.profile.document import load_profile
from autotune.profile.model import RULE_COLUMNS


def audit(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder from `autotune run --audit DIR`.")
    ],
    profile: Annotated[
        Path | None,
        typer.Option("--profile", metavar="PROFILE", help="The profile that the job should have."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    found = audit_job(folder, load_profile(profile) if profile else None)
    if as_json:
        print(json.dumps(found.document(), indent=2))
    elif found.processes:
        print(*found.summary(), sep="\n")
        if found.rules:
            print()
            counts = ("fired", "not on offer")
            rows = ((*u.rule.row(), f"{u.hits:,}", f"{u.not_offered:,}") for u in found.rules)
            print_table((*RULE_COLUMNS, *counts), rows, right=("nodes", "ranks", *counts))
    sys.stdout.flush()
    for note in found.notes:
        print(f"warning: {note}", file=sys.stderr)
    for problem in found.problems:
        print(f"error: {problem}", file=sys.stderr)
    raise typer.Exit(1 if found.problems else 0)
