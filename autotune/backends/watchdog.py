"""Tell a launch that hangs from one that a busy machine, or a pause of the tuner, holds up."""

import math
import time

from autotune.launchers.process import LaunchProcess

# Load may lengthen a limit on silence by this factor, and by this time, at most.
_MOST_LOAD_FACTOR, MOST_LOAD_S = 10, 60.0
# The tuner polls several times a second, so after a longer gap it must have been suspended.
_PAUSE_S = 2.0


class Watchdog:
    """Counts a launch's silence only while the tuner listens and the ranks can run."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s, self.paused_s = limit_s, 0.0
        self._polled_at, self._resumed_at = time.monotonic(), -math.inf
        self.reset()

    def reset(self) -> None:
        self._silent_s = self._starved_s = 0.0
        self._cpu_use: dict[int, tuple[bool, float]] = {}

    def has_expired(self, process: LaunchProcess) -> bool:
        """Count the time since the last poll, and say whether the silence is over the limit."""
        now = time.monotonic()
        step_s, self._polled_at = now - self._polled_at, now
        if step_s > _PAUSE_S:
            self.paused_s, self._resumed_at = self.paused_s + step_s, now
            step_s = _PAUSE_S / 10
        self._silent_s += step_s
        # Looking at the processes disturbs the timings, so it waits until a hang is in question.
        if self._silent_s > self.limit_s / 2:
            before, self._cpu_use = self._cpu_use, process.cpu_use()
            ran_s = [
                cpu_s - before[pid][1]
                for pid, (is_runnable, cpu_s) in self._cpu_use.items()
                if is_runnable and pid in before
            ]
            # A collective is as slow as the rank that gets the least of a core.
            self._starved_s += step_s - min([step_s, *ran_s])
        excused_s = min(self._starved_s, _MOST_LOAD_FACTOR * self.limit_s, MOST_LOAD_S)
        return self._silent_s - excused_s > self.limit_s

    def is_catching_up(self) -> bool:
        """Whether output from during a pause may still be unread."""
        now = time.monotonic()
        return now - self._polled_at > _PAUSE_S or now - self._resumed_at < _PAUSE_S / 2
