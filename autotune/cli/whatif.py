"""`autotune whatif`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import JsonOption
from autotune.cli.output import console
from autotune.cli.workload import NodesOption, RanksOption, RanksPerNodeOption
from autotune.core.errors import InputError
from autotune.report.job_terminal import print_projection
from autotune.whatif.projection import check_factors, project
from autotune.whatif.speedups import is_tuning_result, load_speedups
from autotune.workloads.reading import read_workload


def whatif(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH", help="Traces, then a profile or a run folder."),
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
    workload = read_workload(paths, ranks=ranks, nodes=nodes, ranks_per_node=ranks_per_node)
    projection = project(workload, speedups, bandwidth=bandwidth, latency=latency)
    if as_json:
        print(json.dumps(asdict(projection), indent=2))
    else:
        print_projection(projection, console())
