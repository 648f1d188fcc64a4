"""`autotune import`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.diagnose import print_each, print_faults
from autotune.cli.options import flag
from autotune.cli.output import print_table
from autotune.core.cell import parse_collective
from autotune.core.errors import plural
from autotune.core.library import OTHER
from autotune.core.spec import Spec
from autotune.core.units import format_size_range
from autotune.health.importing import Imported, import_files
from autotune.importers.model import BenchmarkRun, Hints
from autotune.importers.registry import labelled_files, with_label

_MOST_LISTED = 20


def import_logs(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE", help="Logs, folders or patterns. Label one as tree.log=algorithm=tree."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new run folder.")],
    collective: Annotated[
        str | None, typer.Option(metavar="NAME", help="For logs that do not show it.")
    ] = None,
    ranks: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="In all, for logs that do not say."),
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="For logs that do not say."),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="KNOBS", help="What they ran under: 'algorithm=tree' or 'VAR=1'."),
    ] = None,
    library: Annotated[
        str | None, typer.Option(metavar="NAME", help="What they timed, such as openmpi-5.0.7.")
    ] = None,
    assume_matching_types: Annotated[
        bool, flag("--assume-matching-types", "Allow rules that need one datatype.")
    ] = False,
    no_report: Annotated[bool, flag("--no-report", "Skip report.html.")] = False,
) -> None:
    """Tells each file's kind from its content. A benchmark's log may be up to 256 MiB. Of any
    other job's output only the network is read, at any size.

    --collective, --ranks and --nodes fill in what a file lacks. Where the file says otherwise it
    wins, with a warning, unless its list of devices was cut. Unknown nodes count as 1. Older
    nccl-tests print no name, and the columns tell most collectives apart. These need --collective:
    gather and scatter, and under -c 0 also allgather and alltoall, and allreduce and sendrecv on
    two ranks.

    A label is a configuration, launch knobs or "default", and may give the scale too:
    'two.txt=ranks=16;nodes=2'. --config labels every file that has none. The same size, scale and
    label again is a repeat, and a label's n-th repeat is compared with the default's n-th. Values
    that may be secrets are not stored.

    Times are kept as printed, and bandwidths are worked out from them. nccl-tests prints calls of
    10 s or more with two digits, so their bandwidth can be 5% off the log's.

    --out is never overwritten. A file or test that cannot be read is named with its cause, and the
    others are imported. The exit status is 2 only if nothing was.
    """
    named = parse_collective(collective) if collective is not None else None
    hints = Hints(collective=named, ranks=ranks, nodes=nodes)
    hints = hints if config is None else with_label(hints, config)
    spec = Spec(assume_matching_types=assume_matching_types)
    imported = import_files(labelled_files(files, hints), out, library, spec)
    for warning in imported.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    _print_runs(imported)
    print_faults(imported.faults)
    _print_outcome(imported, shlex.quote(str(out)))
    if not no_report:
        from autotune.report.saving import write_run_report  # It is slow to load.

        print(f"Report: {write_run_report(out)}")


def _print_runs(imported: Imported) -> None:
    listed = list(imported.runs.items())
    if len(listed) > _MOST_LISTED:
        listed = sorted(listed, key=lambda entry: not entry[1].failure)[:_MOST_LISTED]
    print_table(
        ("source", "collective", "nodes", "ranks", "configuration", "sizes", "rows"),
        ((name, *_describe(run)) for name, run in listed),
        right=("nodes", "ranks", "rows"),
    )
    if more := len(imported.runs) - len(listed):
        print(f"... and {more:,} more")
    print()
    for name, run in listed:
        if run.failure:
            print(f"Failed: {name}: {run.failure}")


def _describe(run: BenchmarkRun) -> tuple[str, ...]:
    def one(values: set[object], otherwise: object) -> str:
        return "several" if len(values) > 1 else str(next(iter(values), otherwise or "-"))

    cells = [m.cell for m in run.measurements]
    sizes = [cell.bytes for cell in cells]
    return (
        one({cell.collective for cell in cells}, run.collective),
        one({cell.nodes for cell in cells}, len(run.hosts)),
        one({cell.ranks for cell in cells}, run.ranks),
        one({config.label() for config in {m.config for m in run.measurements}}, None),
        format_size_range(min(sizes), max(sizes)) if sizes else "-",
        f"{len(cells):,}",
    )


def _print_outcome(imported: Imported, out: str) -> None:
    found = imported.runs.values()
    rows = [m for run in found for m in run.measurements]
    files = plural(len({source.file for source in imported.record.sources}), "file")
    print(f"Imported {plural(len(rows), 'row')} of {plural(len(found), 'run')} from {files}.")
    if skipped := sum(run.zero_size_rows for run in found):
        print(f"Skipped {plural(skipped, 'row')} of size zero.")
    if failed := sum(bool(run.failure) for run in found):
        print(f"{plural(failed, 'run')} failed.")
    if wrong := sum(m.status.is_fault for m in rows):
        print(f"{plural(wrong, 'row')} had wrong data.")
    print_each(imported.labels)
    print(end="\n" if imported.labels else "")
    profile = imported.profile
    if profile.rules or profile.env:
        counts = ((profile.rules, "rule"), (profile.env, "variable"))
        contents = " and ".join(plural(len(each), noun) for each, noun in counts if each)
        print(f"The profile has {contents}, unconfirmed: autotune show {out}")
        if profile.backend != OTHER and not imported.faults:
            print(f"Confirm that on the cluster: autotune verify {out} --prune confirmed.json")
    print(f"See what the times say: autotune diagnose {out}")
