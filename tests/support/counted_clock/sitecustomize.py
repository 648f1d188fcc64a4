"""Replaces the clock that ranks time their calls with by one that no load can move.

It advances a tick at each reading, and by what is charged: by `charge`, or to the variable
`charged_ns` of a preloaded shim. So a call's time says what ran. Budgets keep the real clock.
"""

import ctypes
import itertools
import time

_TICK_NS = 50_000
_ticks_ns = itertools.count(0, _TICK_NS)
try:
    _charged_ns = ctypes.c_int64.in_dll(ctypes.CDLL(None), "charged_ns")
except ValueError:
    _charged_ns = ctypes.c_int64()


def charge(seconds):
    _charged_ns.value += int(seconds * 1e9)


time.perf_counter_ns = lambda: next(_ticks_ns) + _charged_ns.value
time.perf_counter = lambda: time.perf_counter_ns() / 1e9
