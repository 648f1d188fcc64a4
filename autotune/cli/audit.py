"""`autotune audit`: what the ranks of an NCCL job loaded and used."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.options import JsonOption
from autotune.cli.output import print_table
from autotune.core.errors import plural
from autotune.core.units import format_size_range
from autotune.libraries.nccl.audit import Audit, read_audit
from autotune.profile.document import load_profile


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
    found = read_audit(folder, load_profile(profile) if profile else None)
    if as_json:
        print(json.dumps(_document(found), indent=2))
    elif found.processes:
        _print(found)
    sys.stdout.flush()
    for note in found.notes:
        print(f"warning: {note}", file=sys.stderr)
    for problem in found.problems:
        print(f"error: {problem}", file=sys.stderr)
    raise typer.Exit(1 if found.problems else 0)


def _print(found: Audit) -> None:
    who = f"{plural(len(found.processes), 'rank')} on {plural(len(found.hosts), 'host')}"
    if found.problems:
        print(f"The audit failed. It has records of {who}.")
    else:
        print(f"All {who} loaded the same rules ({found.hashes[0]}).")
    if tuners := {name for p in found.processes for name in p.site_tuners} - {"none"}:
        print(f"Calls without a rule went to the site's tuner: {', '.join(sorted(tuners))}.")
    if found.calls:
        print(f"Rules decided {found.hits:,} of {plural(found.calls, 'call')}, over all ranks.")
    if not found.rules:
        if found.calls:
            shapes = sorted({shape for p in found.processes for shape in p.communicators})
            listed = "; ".join(f"{plural(r, 'rank')} on {plural(n, 'node')}" for n, r in shapes)
            print(f"No rule is for this job's communicators: {listed}.")
        return
    print()
    print_table(
        ("collective", "nodes", "ranks", "sizes", "configuration", "fired", "not on offer"),
        (
            (
                use.rule.collective,
                str(use.rule.nodes),
                str(use.rule.ranks),
                format_size_range(use.rule.min_bytes, use.rule.max_bytes),
                use.rule.config.label(),
                f"{use.hits:,}",
                f"{use.not_offered:,}",
            )
            for use in found.rules
        ),
        right=("nodes", "ranks", "fired", "not on offer"),
    )


def _document(found: Audit) -> dict[str, Any]:
    return {
        "ok": not found.problems,
        "problems": found.problems,
        "notes": found.notes,
        "hashes": found.hashes,
        "calls": found.calls,
        "ranks": [
            {
                "rank": process.rank,
                "host": process.host,
                "pid": process.pid,
                "hashes": sorted(process.hashes),
                "site_tuners": sorted(process.site_tuners),
                "calls": process.calls,
            }
            for process in found.processes
        ],
        "rules": [
            {
                "collective": use.rule.collective,
                "nodes": use.rule.nodes,
                "ranks": use.rule.ranks,
                "min_bytes": use.rule.min_bytes,
                "max_bytes": use.rule.max_bytes,
                "config": dict(use.rule.config),
                "hits": use.hits,
                "not_offered": use.not_offered,
            }
            for use in found.rules
        ],
    }
