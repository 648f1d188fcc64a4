"""`autotune status`."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from autotune.cli.options import JsonOption, RunArgument, flag
from autotune.core.errors import plural
from autotune.core.units import format_duration
from autotune.runs.status import RunStatus, read_status, wait_for_end

_MEANINGS = {
    "failed": "nothing could be measured",
    "stopped": "the profile holds what was confirmed so far",
    "died": "every finished measurement is kept",
}


def status(
    path: RunArgument,
    as_json: JsonOption = False,
    wait: Annotated[bool, flag("--wait", "Wait until the run has ended.")] = False,
) -> None:
    """This only reads the run folder, and says what to type next. The states are:

    queued: Slurm has not started the job.

    running: a tuner is at work. One that was started by hand on another host counts as running
    while the file system shows its lock, or for 6 minutes after its last write.

    finished: the run is complete.

    stopped: a signal ended it in good order, and the profile holds what was confirmed.

    failed (exit status 1): it ended with nothing timed, because every call failed or the budget
    was too small.

    died (exit status 1): it ended in any other way. Finished measurements are kept.

    --json has state, detail, job_id, log, phase, spent_s, budget_s, measurements and next.
    """
    now = wait_for_end(path, _print_change) if wait else read_status(path)
    if as_json:
        print(json.dumps(asdict(now)))
    else:
        _print(now)
    if now.state in ("failed", "died"):
        raise typer.Exit(1)


def _print_change(now: RunStatus) -> None:
    print(": ".join(filter(None, (now.state, _progress(now)))), file=sys.stderr, flush=True)


def _progress(now: RunStatus) -> str | None:
    count = plural(now.measurements, "measurement") if now.measurements else None
    if now.budget_s is None:
        return count or now.phase
    spent = f"{format_duration(now.spent_s)} of {format_duration(now.budget_s)}"
    phase = now.phase if now.state != "finished" else None
    return ", ".join(filter(None, (phase, spent, count)))


def _print(now: RunStatus) -> None:
    meaning = now.detail if now.is_active else _MEANINGS.get(now.state)
    rows = {
        "State": f"{now.state} ({meaning})" if meaning else now.state,
        "Job": now.job_id,
        "Progress": _progress(now),
        "Log": now.log,
        "Last line": None if now.is_active else now.detail,
        "Next": now.next,
    }
    for name, value in rows.items():
        if value:
            print(f"{name + ':':<11}{value}")
