"""The report's sections on phase timing and traffic."""

from typing import Any

from autotune.algorithms.phases import PHASES
from autotune.algorithms.traffic import DISTANCES, TRAFFIC
from autotune.report.grid import Grid
from autotune.report.phase_text import COLOURS, overhead_note, series_of, shares, title_of
from autotune.report.view.summary import Summary
from autotune.runs.folder import RunFolder

# Darker is further.
_DISTANCE_COLOURS = dict(zip(DISTANCES, ("#c6dbef", "#6baed6", "#08458c"), strict=True))


def phases(summary: Summary, all_grids: list[Grid]) -> dict[str, Any]:
    found = series_of(PHASES.read(RunFolder(summary.folder)))
    return {
        "series": [(title_of(series), series, overhead_note(series)) for series in found],
        "shares": shares,
        "colours": COLOURS,
    }


def traffic(summary: Summary, all_grids: list[Grid]) -> dict[str, Any]:
    return {"counts": TRAFFIC.read(RunFolder(summary.folder)), "colours": _DISTANCE_COLOURS}
