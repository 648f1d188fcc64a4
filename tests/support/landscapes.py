"""Landscapes whose truth is known by construction, and how a profile does on one."""

import math

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.landscape import Landscape, Timing

SIZES = tuple(4**power for power in range(3, 12))


def write_landscape(
    path,
    ratios,
    *,
    collectives=("allreduce",),
    ranks=(4,),
    sizes=SIZES,
    library="openmpi-5.0.11",
):
    """`ratios` maps an algorithm to its time over the default's, or a function of the cell."""
    times = {}
    for cell in (
        Cell(collective=c, nodes=1, ranks=r, bytes=s)
        for c in collectives
        for r in ranks
        for s in sizes
    ):
        default_us = 10 + cell.bytes / 2000
        times[cell] = {DEFAULT: Timing(time_us=default_us)} | {
            Config({"algorithm": name}): Timing(
                time_us=default_us * (ratio(cell) if callable(ratio) else ratio)
            )
            for name, ratio in ratios.items()
        }
    path.write_text(Landscape(system="made up", library=library, times=times).to_csv())
    return path


def chosen_ratios(profile, landscape):
    """Each cell's recorded time under the profile, over its default's."""
    ratios = {}
    for cell, times in landscape.times.items():
        rule = profile.lookup(cell.collective, cell.bytes, ranks=cell.ranks, nodes=cell.nodes)
        ratios[cell] = times[rule.config if rule else DEFAULT].time_us / times[DEFAULT].time_us
    return ratios


def gain_captured(profile, landscape):
    possible = sum(
        math.log(times[DEFAULT].time_us / min(timing.time_us for timing in times.values()))
        for times in landscape.times.values()
    )
    return -sum(map(math.log, chosen_ratios(profile, landscape).values())) / possible
