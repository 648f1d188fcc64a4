"""The wait between two looks at a run."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

# Ranks on this machine feel every look, so looks are seldom, and more so if they are dear.
_LEAST_S = 2.0
_MOST_S = 30.0
_PROCESSOR_SHARE = 0.02

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Pause:
    def __init__(self) -> None:
        self._work_s = 0.0

    @property
    def seconds(self) -> float:
        return min(max(self._work_s / _PROCESSOR_SHARE, _LEAST_S), _MOST_S)

    def count(
        self,
        step: Callable[_Arguments, _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Run a step of the look, and lengthen the pause by what it cost."""
        # The process's clock would add what other threads do meanwhile, such as drawing.
        began_s = time.thread_time()
        result = step(*args, **kwargs)
        self._work_s += time.thread_time() - began_s
        return result
