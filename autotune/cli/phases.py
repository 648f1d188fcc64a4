"""`autotune phases`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from autotune.algorithms.phase_timing import time_phases
from autotune.cli import options as shared
from autotune.cli.measuring import in_first_pod
from autotune.cli.options import WHAT, flag, new_run_folder, option, spec_from
from autotune.cli.output import console
from autotune.core.json_output import print_json
from autotune.core.system import CAVEATS
from autotune.launchers.cluster import load_cluster
from autotune.report.phase_text import print_phases
from autotune.report.saving import write_run_report


def phases(
    collective: Annotated[
        str,
        typer.Argument(
            metavar="COLLECTIVE", help="allreduce, allgather, reduce_scatter or broadcast."
        ),
    ],
    algorithm: Annotated[
        str | None, option("A,B", "Default: all of the collective's.", WHAT)
    ] = None,
    sizes: Annotated[str | None, option("SIZES", "Default: 1KiB:16MiB.", WHAT)] = None,
    ranks: shared.RankCountsOption = None,
    nodes: shared.NodeCountsOption = None,
    backend: shared.BackendOption = None,
    cluster: shared.ClusterOption = None,
    share_gpu: shared.ShareGpuOption = False,
    device: shared.DeviceOption = None,
    out: Annotated[Path | None, option("DIR", "A run folder to add to, or a new one.")] = None,
    regions: Annotated[bool, flag("--regions", "List every phase, round and step.")] = False,
    no_report: shared.NoReportOption = False,
    as_json: shared.JsonOption = False,
) -> None:
    """Runs reference algorithms over point-to-point calls, and checks their data. allreduce has
    ring, recursive_doubling and rabenseifner. allgather and reduce_scatter have ring and
    butterfly. broadcast has binomial_doubling and binomial_halving.

    Communication is sending and receiving, with any wait for the other rank. Reduction is adding
    what arrived. Data movement is copying the input in and the result out. The split is that of
    the slowest rank, over the middle third of the calls. Its sum falls short at small sizes, where
    Python's loop is the rest.

    With --backend nccl the calls are torch.distributed's, timed by CUDA events. There is no
    budget, so it waits at least a minute before it takes silence for a hang.
    """
    options = {**locals(), "spec": None, "collectives": [collective]}
    folder, names = out or new_run_folder(), algorithm.split(",") if algorithm else []
    spec, site = spec_from(options), load_cluster(cluster)
    with in_first_pod(spec, site, out):
        found, system = time_phases(spec, site, names, folder)
    if as_json:
        entries = [
            asdict(b) | {"verdict": b.verdict, "comparable": b.is_comparable} for b in found
        ]
        print_json({"labels": system.labels, "phases": entries})
    else:
        print_phases(found, console(), regions=regions)
        for label in system.labels:
            console().print(CAVEATS[label])
    if not no_report:
        print(f"\nReport: {write_run_report(folder)}", file=sys.stderr if as_json else sys.stdout)
