"""How far each measurement can be trusted, judged by the repeats that a search makes anyway."""

import statistics
from collections.abc import Mapping

from autotune.core.cell import Cell, Scale
from autotune.core.grouping import grouped
from autotune.core.measurement_set import Comparisons

# A residual is an outlier beyond this many median residuals, which is 3 sigma for normal noise.
_OUTLIER_MEDIANS = 4.5
# Log residuals are cut off here, so that one outlier cannot set a scale's variance.
_LARGEST_RESIDUAL = 0.4
_LEAST_CELLS = 3


class RepeatNoise:
    """The default is timed in every trial, so its own scatter shows each scale's noise."""

    def __init__(self, comparisons: Comparisons) -> None:
        self._residuals = _default_residuals(comparisons.baselines)
        self.variances: dict[Scale, float] = {}
        """Of one measurement's log time."""
        self._limits: dict[Scale, float] = {}
        for scale, keys in grouped(self._residuals, lambda key: key[0].scale).items():
            sizes = [abs(self._residuals[key]) for key in keys]
            self.variances[scale] = statistics.fmean(min(s, _LARGEST_RESIDUAL) ** 2 for s in sizes)
            self._limits[scale] = _OUTLIER_MEDIANS * statistics.median(sizes)
        by_pair = grouped(comparisons.candidates, lambda c: (c.cell, c.config))
        self.outlier_variances = [
            self._excess(c.cell, self._residuals.get((c.cell, c.launch), 0.0))
            + self._excess(c.cell, c.log_ratio - statistics.median(r.log_ratio for r in repeats))
            for c in comparisons.candidates
            for repeats in [by_pair[c.cell, c.config]]
        ]
        """For each candidate: what it gets for a default or a ratio far from its repeats."""

    def _excess(self, cell: Cell, residual: float) -> float:
        limit = self._limits.get(cell.scale)
        return 0.0 if limit is None else max(residual**2 - limit**2, 0.0)


def _default_residuals(
    baselines: Mapping[Cell, Mapping[int, float]],
) -> dict[tuple[Cell, int], float]:
    """Each log time less the cell's other launches, and less what its whole launch shares."""
    raw = {
        (cell, launch): time - statistics.median_low(t for n, t in times.items() if n != launch)
        for cell, times in baselines.items()
        if len(times) > 1
        for launch, time in times.items()
    }
    residuals: dict[tuple[Cell, int], float] = {}
    for keys in grouped(raw, lambda key: key[1]).values():
        if len(keys) >= _LEAST_CELLS:
            shared = statistics.median(raw[key] for key in keys)
            residuals |= {key: (raw[key] - shared) / 2**0.5 for key in keys}
    return residuals
