"""Commands that read traces: `workload` and `whatif`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import JsonOption, option
from autotune.cli.output import console
from autotune.core.domains import Domains
from autotune.core.errors import InputError
from autotune.core.json_output import print_json
from autotune.report.job_page import check_destination, write_job_page
from autotune.report.job_terminal import print_explanation, print_projection
from autotune.whatif.explanation import explain
from autotune.whatif.projection import check_factors, project
from autotune.whatif.speedups import is_tuning_result, load_speedups
from autotune.workloads.card import load_card
from autotune.workloads.reading import read_workload

RanksOption = Annotated[int | None, option("N", "The size of groups that the files leave open.")]
NodesOption = Annotated[int | None, option("N", "The whole job's nodes.")]
RanksPerNodeOption = Annotated[
    int | None, option("N", "How many of a group's ranks share a node.")
]


def workload(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Traces, logs, lists or folders.")
    ],
    as_json: JsonOption = False,
    ranks: RanksOption = None,
    nodes: NodesOption = None,
    ranks_per_node: RanksPerNodeOption = None,
    card: Annotated[Path | None, option("FILE", "A CCL-Bench workload card, for MFU.")] = None,
    html: Annotated[Path | None, option("FILE", "Also write a page that works offline.")] = None,
) -> None:
    """Times are one rank's, per step, and averaged over the traced ranks. Size is the whole
    buffer, as in nccl-tests, and a call's time includes waiting. Without traced times, Share is a
    guess: 5 us for each doubling of the ranks, plus the bytes at 10 GB/s. Bus GB/s is volume over
    transfer time, times nccl-tests' factor.

    Communication is exposed while no compute runs beside it. A collective's transfer is its
    shortest duration over the ranks, and the rest is waiting. Sends and receives are not matched
    across ranks. The straggler is the rank that waits least, if the others wait longer by 1% of a
    step. With MPI and gloo, the main thread computes whenever no collective holds it up.

    A group stands for its siblings on other ranks. Its role comes only from the job's name for
    it, such as mesh_tp or DATA_PARALLEL_GROUP. gloo's groups are known only to `autotune trace`,
    and not for sends.

    The verdict simulates a step in which the library's transfers take no time. If that saves
    under 1%, tuning cannot help. It is inconclusive if the profiled host sets the pace, or if
    calls have no time.

    Files may be gzipped, and are recognised by content. Of several formats, only the most
    detailed is counted. Each kind of call has the count of the rank that makes it most often, and
    a send and a receive are one sendrecv each. Several traces of one rank are added, but each
    process in NCCL's logs and records is another rank. No option overrides what a file says.

    In --json, `calls` has an entry for each collective, ranks and bytes, `groups` divides them by
    process group, `other_calls` has those that cannot be tuned, and `choices` what NCCL ran. An
    unknown figure is null, and `unknown` says why. For an MPI trace, `assumptions` says whether
    the run met each of tune's --assume-... conditions. That needs every rank up to MPI_Finalize.
    """
    if html:
        check_destination(html)
    described = load_card(card) if card else None
    explanation = explain(
        read_workload(files, ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node), described
    )
    if html:
        write_job_page(explanation, html)
        print(f"Wrote {html}", file=sys.stderr)
    if as_json:
        print_json(explanation.as_json())
    else:
        print_explanation(explanation, console())


def whatif(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH", help="Traces, then a profile or a run folder.")
    ],
    bandwidth: Annotated[
        float, typer.Option(metavar="X", help="Multiply the bandwidth: 2 doubles it.")
    ] = 1.0,
    latency: Annotated[
        float, typer.Option(metavar="X", help="Multiply the latency: 0.5 halves it.")
    ] = 1.0,
    as_json: JsonOption = False,
    ranks: RanksOption = None,
    nodes: NodesOption = None,
    ranks_per_node: RanksPerNodeOption = None,
) -> None:
    """The trace is scheduled again, and only transfer times change. Ranks meet at each collective,
    so waiting is never scaled. A log or a list has no timeline, and is refused.

    A run folder gives each call the confirmed speedup of its cell, launch knobs included. A
    profile gives the confirmed gain of its rules, and that of its launch knobs only while it is
    beside its measurements. Rules that are predicted or written by hand change nothing, and a
    confirmed loss counts.

    --bandwidth and --latency work with or without a profile. Latency is the quickest transfer of
    16 KiB or less at each group size, and the rest of a transfer is bandwidth.

    A trace does not record which event a stream waited for, so dependencies are inferred. A delay
    that none explains is kept as traced. The larger their share, the less the result says.
    """
    check_factors(bandwidth, latency)
    speedups = None
    if len(paths) > 1 and is_tuning_result(paths[-1]):
        paths, speedups = paths[:-1], load_speedups(paths[-1])
    elif paths[0].is_file() and is_tuning_result(paths[0]):
        raise InputError(f"{paths[0]} is a profile. Put the job's traces before it.")
    domains = Domains.of(speedups.profile.fingerprint if speedups else {})
    workload = read_workload(
        paths, ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node, domains=domains
    )
    projection = project(workload, speedups, bandwidth=bandwidth, latency=latency)
    if as_json:
        print_json(asdict(projection))
    else:
        print_projection(projection, console())
