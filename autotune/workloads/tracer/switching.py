"""A rank's part in `compare --in-job`: agree on a schedule, give it to the plugin, time the steps.

The job starts under the default. From `FIRST_MEETING` on, the ranks meet every few steps until
they agree that its calls are steady and equal. From then on the plugin keeps the schedule by
itself (see its schedule.h), so nothing that happens here later can set two ranks apart.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .agreement import DEFAULT, Decision, Meeting, Vote, judge, key_of, refusal, schedule
from .steps import StepWatcher

STEADY_STEPS = 6
FIRST_MEETING, LAST_MEETING = 12, 60
MEETS_EVERY = 3
"""So that a meeting sooner or later falls between the steps at which a job logs."""
PART_FROM = 30
"""Until this step the ranks wait for all communicators to be steady."""
STARTED_FILE, RESTARTED_FILE = "started", "restarted"


def _say(text: str) -> None:
    print(f"autotune: {text}", file=sys.stderr, flush=True)


class StepTimer:
    """Times steps on the GPU if there is one, and never waits for it."""

    def __init__(self, cuda: Any, gpu: Any = None) -> None:
        self._cuda, self._gpu = cuda if cuda.is_initialized() else None, gpu
        self._marks: deque[tuple[Any, Any]] = deque()

    def mark(self, label: Any) -> None:
        """End a step. One whose label is None is not reported."""
        if self._cuda:
            now = self._cuda.Event(enable_timing=True)
            now.record(self._cuda.current_stream(self._gpu))
        else:
            now = time.perf_counter()
        self._marks.append((now, label))

    def finished(self) -> Iterator[tuple[Any, float]]:
        """The label and seconds of each step that has ended since the last call."""
        while len(self._marks) > 1:
            (start, _), (end, label) = self._marks[0], self._marks[1]
            if self._cuda and not (start.query() and end.query()):
                return
            self._marks.popleft()
            if label is not None:
                yield label, start.elapsed_time(end) / 1e3 if self._cuda else end - start

    @property
    def is_waiting(self) -> bool:
        return any(label is not None for _, label in list(self._marks)[1:])


class Participant:
    """One rank, from its first step. It writes the record that `comparison/in_job` reads."""

    def __init__(
        self,
        record: Path,
        settings: dict[str, Any],
        *,
        rank: int,
        world: int,
        store: Callable[[], Any],
        timer: StepTimer,
        plugin: str,
    ) -> None:
        self.is_over = False
        self._path, self._settings, self._timer = record, settings, timer
        self._rank, self._world, self._store = rank, world, store
        self._plugin_name, self._plugin = plugin, None
        self._name = f"autotune/{settings['name']}/{world}"
        self._steps, self._is_switching = 0, False
        try:
            self._record = record.open("x", buffering=1)
        except FileExistsError:
            # The store may still hold what this rank posted before, so it stays out.
            record.with_name(RESTARTED_FILE).touch()
            raise RuntimeError("only a job's first start is compared") from None
        self._write(world=world)
        store().add(f"{self._name}/joined", 1)

    def step(self, number: int, replays: int = 0) -> None:
        self._steps = number
        if self._is_switching:
            self._time_step(replays)
        elif self._steps >= FIRST_MEETING and self._steps % MEETS_EVERY == 0:
            self._meet()
        else:
            self._end_step()

    def finish(self) -> None:
        self.is_over = True
        with contextlib.suppress(OSError):
            self._record.close()
        with contextlib.suppress(OSError):
            self._path.with_suffix(".done").touch()

    def _write(self, **event: Any) -> None:
        self._record.write(json.dumps(event) + "\n")

    def _end_step(self, held_if_steady_for: int = 0) -> Vote:
        self._plugin = self._plugin or _loaded_plugin(self._plugin_name)
        if not self._plugin:
            return []
        text = self._plugin.autotune_end_step(ctypes.c_size_t(held_if_steady_for))
        return [json.loads(line) for line in (text or b"").splitlines()]

    def _meet(self) -> None:
        meeting = Meeting(self._store(), f"{self._name}/{self._steps}", self._rank, self._world)
        proposal = refusal(
            f"the ranks did not all end step {self._steps} within "
            f"{self._settings['patience_s']:g} s, so they may count steps differently",
            is_final=True,
        )
        vote: Vote = []
        try:
            vote = self._end_step(STEADY_STEPS)
            proposal = self._propose(meeting, vote) or proposal
        except Exception as error:
            proposal = refusal(f"rank {self._rank} could not vote: {error}", is_final=True)
        finally:  # Even a signal's exception must not leave this rank with another answer.
            decision = self._obey(meeting, proposal, vote)
        self._is_switching = "rounds" in decision
        self._write(step=self._steps, **decision)
        if self._is_switching:
            self._timer.mark(None)
            if self._rank == 0:
                steps = sum(map(len, decision["rounds"])) * self._settings["block_steps"]
                _say(f"the ranks agree at step {self._steps}, and switch for {steps:,} steps.")
        elif decision["is_final"] or self._steps >= LAST_MEETING:
            self.finish()

    def _propose(self, meeting: Meeting, vote: Vote) -> Decision | None:
        if absent := self._world - self._store().add(f"{self._name}/joined", 0):
            return refusal(
                f"{absent} of {self._world} ranks reported no step. One `autotune compare` must "
                "start them all, and each must get PYTHONPATH, be able to write to "
                f"{self._path.parents[1]}, and step an optimizer or call autotune.step()"
            )
        if (votes := meeting.post(vote)) is None:
            meeting.wait(self._settings["patience_s"])
            return None
        decision = judge(votes, takes_part=self._steps >= PART_FROM)
        if "keys" in decision:
            blocks = (self._settings["steps"] - self._steps) // self._settings["block_steps"]
            decision["rounds"] = schedule(decision["variants"], blocks, self._settings["seed"])
        return decision

    def _obey(self, meeting: Meeting, proposal: Decision, vote: Vote) -> Decision:
        try:
            decision = meeting.settle(proposal)
            arms = [max(arm, DEFAULT) for arms in decision.get("rounds", ()) for arm in arms]
            sets = bytes(arm for arm in arms for _ in range(self._settings["block_steps"]))
            for each in vote:
                if each["held"] and key_of(each) in decision.get("keys", ()):
                    assert self._plugin
                    length = ctypes.c_size_t(len(sets))
                    if not self._plugin.autotune_follow(each["number"], sets, length):
                        raise MemoryError
        except Exception as error:
            # Its communicators stay held, so their calls fail even if the job catches this.
            raise UndecidedError(
                "autotune compare: this rank cannot learn whether the others switch rules, and "
                "going on could hang the job."
            ) from error
        if self._plugin:
            self._plugin.autotune_release()
        return decision

    def _time_step(self, replays: int) -> None:
        communicators = self._end_step()
        switched = [each for each in communicators if "places" in each]
        label = None
        if switched and all(each["usual"] for each in switched):
            places = [place for each in switched for place in each["places"]]
            label = {
                "places": [min(places), max(places)],
                "switched": sum(each["ruled"] for each in switched),
                "ruled": sum(each["ruled"] for each in communicators),
                "replays": replays,
            }
        self._timer.mark(label)
        for timed, seconds in self._timer.finished():
            self._write(seconds=seconds, **timed)
        is_through = not (any(each["left"] for each in switched) or self._timer.is_waiting)
        # Calls that have changed for good would never get to the schedule's end.
        if is_through or self._steps >= 2 * self._settings["steps"]:
            self.finish()


class UndecidedError(RuntimeError):
    """The one error that gets through to the job."""


def _loaded_plugin(name: str) -> Any:
    """The copy that NCCL has loaded, if it has, and if that can switch."""
    with contextlib.suppress(OSError, AttributeError):
        plugin = ctypes.CDLL(name, os.RTLD_NOLOAD)
        plugin.autotune_end_step.restype = ctypes.c_char_p
        return plugin
    return None


class _Hook:
    def __init__(self, c10d: Any, folder: Path, settings: dict[str, Any]) -> None:
        import torch

        self._c10d, self._folder, self._settings = c10d, folder, settings
        self._cuda: Any = torch.cuda
        self._process, self._is_over = os.getpid(), False
        self._participant: Participant | None = None
        self._busy = threading.Lock()
        self._watcher = StepWatcher(torch, self._step)
        (folder / STARTED_FILE).touch()

    def _step(self) -> None:
        if self._is_over or self._process != os.getpid() or not self._c10d.is_initialized():
            return
        if self._cuda.is_initialized() and self._cuda.is_current_stream_capturing():
            return
        # A second thread or a signal handler must not start a meeting inside a meeting.
        if not self._busy.acquire(blocking=False):
            return
        try:
            self._participant = self._participant or self._join()
            self._participant.step(self._watcher.count, self._watcher.replays)
            self._is_over = self._participant.is_over
        except UndecidedError:
            self._is_over = True
            raise
        except BaseException as error:
            self._is_over = True
            if self._participant:
                self._participant.finish()
            if not isinstance(error, Exception):  # Ctrl-C, or an exit from a signal handler.
                raise
            _say(f"warning: rank {self._c10d.get_rank()} stops timing: {error}. The job goes on.")
        finally:
            self._busy.release()

    def _join(self) -> Participant:
        rank = self._c10d.get_rank()
        return Participant(
            self._folder / f"rank{rank}.jsonl",
            self._settings,
            rank=rank,
            world=self._c10d.get_world_size(),
            # It is not kept, since it would hold its port after the job has destroyed its group.
            store=self._c10d._get_default_store,
            timer=StepTimer(self._cuda, self._watcher.gpu),
            plugin=os.environ.get("NCCL_TUNER_PLUGIN", ""),
        )


def attach(c10d: Any, folder: Path, settings: dict[str, Any]) -> None:
    join, is_first = c10d.init_process_group, True

    @functools.wraps(join)
    def init_process_group(*args: Any, **named: Any) -> Any:
        nonlocal is_first
        if is_first:
            is_first = False
            try:
                _Hook(c10d, folder, settings)
            except Exception as error:
                _say(f"warning: this rank's steps are not watched: {error}. The job goes on.")
        return join(*args, **named)

    c10d.init_process_group = init_process_group
