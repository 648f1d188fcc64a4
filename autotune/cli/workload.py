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
