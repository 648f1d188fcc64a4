"""An estimated gain, its confidence interval, and its correction for having been selected."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # Its parts are slow to load, and load at their first use.

from autotune.core.gain import Gain

_WIDEST_LOG = 5.0
# So few degrees of freedom come from one choice, which shares its default with no other.
_FEW_DOF = 4


@dataclass(frozen=True, kw_only=True)
class Estimate:
    log_gain: float
    error: float
    """The standard error."""
    dof: float
    launches: int

    def half_width(self, tail: float) -> float:
        """How far the truth may lie on one side, but for a chance of `tail`."""
        return min(-float(scipy.special.stdtrit(self.dof, tail)) * self.error, _WIDEST_LOG)

    def gain(self, tail: float = 0.025) -> Gain:
        width = self.half_width(tail)
        return self._gain(self.log_gain, self.log_gain - width, self.log_gain + width)

    def gain_if_selected(self, threshold: float, least: float) -> Gain:
        """The gain of something that is reported only because its estimate passed `threshold`.

        The estimate then follows a truncated t, since a noise level that came out too low helps
        it to pass as well. Its median gives the gain and its quantiles the interval, which the
        selection has shown to start above 1. The gain is at least `least`.

        For the estimate x, its standard error e and the t's distribution function T, the gain g
        solves T((g - x) / e) / T((g - threshold) / e) = 0.5. The ends take 0.025 and 0.975.
        """
        threshold = min(threshold, self.log_gain)

        def truth_at(share: float, floor: float, dof: float) -> float:
            def excess(truth: float) -> float:
                beyond = (truth - np.array([self.log_gain, threshold])) / self.error
                seen, selected = scipy.special.stdtr(dof, beyond)
                return float(seen / max(selected, 1e-300)) - share

            if excess(floor) >= 0:
                return floor
            return float(scipy.optimize.brentq(excess, floor, self.log_gain + 100 * self.error))

        centre = truth_at(0.5, least, self.dof)
        # Half of a ratio's noise is the default's. All choices share that, so they repeat it.
        tail_dof = max(self.dof / 2, min(self.dof, _FEW_DOF))
        high = max(truth_at(0.975, least, self.dof), centre + self.half_width(0.025))
        return self._gain(centre, truth_at(0.025, 1e-4, tail_dof), high)

    def _gain(self, *logs: float) -> Gain:
        speedup, low, high = (round(math.exp(value), 4) for value in logs)
        return Gain(speedup=speedup, low=low, high=high, launches=self.launches)
