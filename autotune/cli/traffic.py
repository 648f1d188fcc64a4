"""`autotune traffic`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from autotune.algorithms.placement import load_placement, slurm_placement
from autotune.algorithms.traffic import TRAFFIC, Traffic, count_traffic
from autotune.cli.options import JsonOption, option
from autotune.cli.output import print_table
from autotune.core.cell import parse_collective
from autotune.core.errors import InputError, plural
from autotune.core.json_output import print_json
from autotune.report.saving import write_run_report
from autotune.runs.folder import RunFolder

_BAR_WIDTH = 40


def traffic(
    collective: Annotated[
        str,
        typer.Argument(
            metavar="COLLECTIVE", help="allreduce, allgather, reduce_scatter or broadcast."
        ),
    ],
    algorithm: Annotated[str, option("NAME", "Such as ring or binomial_halving.")],
    placement: Annotated[Path | None, option("FILE", "A CSV of rank,node,group.")] = None,
    topology: Annotated[
        Path | None, option("FILE", "Or Slurm's topology.conf, or topology.yaml[:NAME].")
    ] = None,
    nodelist: Annotated[str | None, option("HOSTS", "With it, the job's nodes: n[01-16].")] = None,
    ranks_per_node: Annotated[int, typer.Option(min=1, metavar="N", help="With --topology.")] = 1,
    level: Annotated[
        int, typer.Option(min=0, max=8, metavar="N", help="Groups are this far above the leaves.")
    ] = 0,
    out: Annotated[Path | None, option("DIR", "A run folder whose report should show it.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Counts the bytes of a reference algorithm, for any number of ranks up to 32,768, and names
    the five busiest links between groups. allreduce has ring, recursive_doubling and rabenseifner.
    allgather and reduce_scatter have ring and butterfly. broadcast has binomial_doubling and
    binomial_halving.

    With --topology, ranks fill the listed nodes in order, and a group is a leaf switch or a block.
    --level 1 takes the switches above the leaves, or the next block size. From topology.yaml the
    default topology is taken, or else the first that groups all the nodes.

    In --json, "share" has intra_node, intra_group and inter_group, as fractions of all bytes sent.
    """
    if placement and not (topology or nodelist):
        placed = load_placement(placement)
    elif topology and nodelist and not placement:
        placed = slurm_placement(topology, nodelist, ranks_per_node, level)
    else:
        raise InputError("give either --placement FILE, or --topology FILE with --nodelist HOSTS.")
    counted = count_traffic(parse_collective(collective), algorithm, placed)
    if out:
        RunFolder(out).read_record()
        TRAFFIC.add(RunFolder(out), [counted])
    if as_json:
        print_json(asdict(counted))
    else:
        _print(counted)
    if out:
        print(f"\nReport: {write_run_report(out)}", file=sys.stderr if as_json else sys.stdout)


def _print(counted: Traffic) -> None:
    print(counted.title)
    messages, buffers = plural(counted.messages, "message"), round(counted.buffers_sent, 2)
    print(f"{messages} carry {buffers:,g} times the buffer.\n")
    rows = (
        (name.replace("_", "-"), f"{share:.1%}", "█" * round(_BAR_WIDTH * share))
        for name, share in counted.share.items()
    )
    print_table(("distance", "bytes", ""), rows, right=("bytes",))
    if counted.busiest_links:
        print("\nBusiest links between groups")
        links = ((link.source, link.target, f"{link.share:.2%}") for link in counted.busiest_links)
        print_table(("from", "to", "bytes"), links, right=("bytes",))
