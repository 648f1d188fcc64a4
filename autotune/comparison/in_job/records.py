"""Read what the ranks wrote, and join their times into steps of the job."""

import contextlib
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.comparison.in_job.estimate import TimedStep
from autotune.core.errors import plural
from autotune.workloads.tracer.switching import FIRST_MEETING, RESTARTED_FILE, STARTED_FILE

Event = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    refusal: str | None = None
    """Why nothing was switched."""
    steps: Sequence[TimedStep] = ()
    unswitched: Sequence[str] = ()
    """Why some communicators were left out from the start."""
    switched_share: float = 1.0
    """Of the timed steps' calls that have a rule."""
    replays_graphs: bool = False
    planned_steps: int = 0
    failed_arms: Sequence[int] = ()
    """If the job failed during the schedule, the arms that may have been running."""


def is_finished(folder: Path) -> bool:
    return (folder / RESTARTED_FILE).exists() or _are_all_done(folder)


def _are_all_done(folder: Path) -> bool:
    records = {path.stem for path in folder.glob("rank*.jsonl")}
    return bool(records) and records <= {path.stem for path in folder.glob("rank*.done")}


def read_records(folder: Path, block_steps: int, *, has_failed: bool = False) -> JobRecord:
    has_failed = (has_failed or (folder / RESTARTED_FILE).exists()) and not _are_all_done(folder)
    ranks = [_events(path) for path in sorted(folder.glob("rank*.jsonl"))]
    meetings = [event for events in ranks for event in events if "step" in event]
    if has_failed and not any("rounds" in meeting for meeting in meetings):
        return JobRecord(refusal="the job failed before its ranks had agreed to switch")
    if not meetings:
        return JobRecord(refusal=_why_no_meeting(folder, bool(ranks)))
    decision = max(meetings, key=lambda event: ("rounds" in event, event["step"]))
    if "rounds" not in decision:
        return JobRecord(refusal=f"at step {decision['step']}, {decision['refused']}")
    blocks = [(number, arm) for number, arms in enumerate(decision["rounds"]) for arm in arms]
    # A pipeline stage may have no switched communicator, and then has no times.
    timed = list(filter(None, (_by_place(events, block_steps) for events in ranks)))
    places = sorted(set.intersection(*map(set, timed))) if timed else []
    used = [by_place[place] for by_place in timed for place in places]
    ruled = sum(event["ruled"] for event in used)
    next_block = (max(places, default=-1) + 1) // block_steps
    running = blocks[next_block : next_block + 2] if has_failed else []
    return JobRecord(
        steps=[
            TimedStep(
                block=place // block_steps,
                round=blocks[place // block_steps][0],
                arm=blocks[place // block_steps][1],
                # The slowest rank's would count each rank's jitter, which the next step wins back.
                seconds=statistics.fmean(by_place[place]["seconds"] for by_place in timed),
            )
            for place in places
        ],
        unswitched=decision["left"],
        switched_share=sum(event["switched"] for event in used) / ruled if ruled else 1.0,
        replays_graphs=any(event["replays"] for event in used),
        planned_steps=len(blocks) * (block_steps - 1),
        failed_arms=[arm for _, arm in running],
    )


def _events(path: Path) -> list[Event]:
    events = []
    # A rank that is killed as it writes leaves half a line.
    with contextlib.suppress(OSError, ValueError), path.open() as file:
        for line in file:
            events.append(json.loads(line))
    return events


def _by_place(events: Sequence[Event], block_steps: int) -> dict[int, Event]:
    """The steps that lay within one block, less its first, in which an algorithm may connect."""
    timed = ((event, event["places"]) for event in events if event.get("seconds", 0) > 0)
    return {
        last: event
        for event, (first, last) in timed
        if first % block_steps and first // block_steps == last // block_steps
    }


def _why_no_meeting(folder: Path, has_steps: bool) -> str:
    if has_steps:
        return (
            f"fewer than {plural(FIRST_MEETING, 'step')} were seen. If the job made more, as in a "
            "replayed CUDA graph, call autotune.step() after each"
        )
    if (folder / STARTED_FILE).exists():
        return "no step of a torch optimizer was seen. Call autotune.step() after each step"
    return (
        "no rank started torch.distributed with the step hook. Every node and container must be "
        f"able to write to {folder.parent} (AUTOTUNE_CACHE names another folder), and Python must "
        "get PYTHONPATH (no -E, -I or -S)"
    )
