"""Compute that runs beside a collective, as a training step's does.

The sample is then the time until both are done, so a choice that is quick only because it takes
processors from the compute does not win.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from timeit import repeat
from typing import Any

import numpy as np

Overlap = Callable[[Callable[[], object]], Callable[[], object]]
_SIDE = 96
_THREAD = ThreadPoolExecutor(max_workers=1)


def host_load(call_us: float, slowest: Callable[[Any], Any]) -> Overlap:
    """Run about one call's worth of work on a second thread, the same on every rank."""
    matrix = np.ones((_SIDE, _SIDE), np.float32)
    unit_us = slowest(np.array([min(repeat(lambda: matrix @ matrix, number=1)) * 1e6]))[0]
    units = max(round(call_us / unit_us), 1)

    def compute() -> None:
        for _ in range(units):
            matrix @ matrix

    def overlap(call: Callable[[], object]) -> Callable[[], object]:
        def both() -> None:
            computing = _THREAD.submit(compute)
            call()
            computing.result()

        return both

    return overlap
