"""One launch: report who is here, then measure the plan's trials until its time is up."""

from __future__ import annotations

import gc
import hashlib
import json
import os
import random
import signal
import socket
import time
from typing import Any

from autotune.worker import events, machine
from autotune.worker.library import Library
from autotune.worker.screen import screen
from autotune.worker.trial import Trial


def run_plan(library: Library, plan: dict[str, Any]) -> None:
    _introduce(library, plan)
    if library.size != plan["ranks"]:
        return
    library.configure(plan["options"])
    if plan["probe"]:
        facts = library.facts()
        facts["screen"] = screen(library, plan["nodes"]) if plan["nodes"] > 1 else {}
        if library.rank == 0:
            events.emit("facts", **facts, machine=machine.describe())
    # The tuner has already taken a launch's set-up off the plan's time.
    started = time.monotonic()
    shuffler = random.Random(plan["seed"])
    gc.disable()  # A collection would land in somebody's sample.
    for number, request in enumerate(plan["trials"]):
        trial = Trial(library, plan, number, request, started + plan["seconds"])
        if trial.is_late():
            break
        trial.run(shuffler)
        del trial
        gc.collect(0)
    signal.alarm(int(plan["hang_s"]) + 1)
    if library.rank == 0:
        events.emit("done")


def _introduce(library: Library, plan: dict[str, Any]) -> None:
    """Ranks that differ in library, settings or rules would hang or mislead, so each reports."""
    report = {
        "library": library.version(),
        **{name: os.environ.get(name) for name in plan["check_env"]},
        **{path: _digest(path) for path in plan["check_files"]},
    }
    everyone = library.gather((socket.gethostname(), json.dumps(report)))
    if library.rank == 0:
        hosts: dict[str, list[str]] = {}
        for host, text in dict.fromkeys(everyone):
            hosts.setdefault(text, []).append(host)
        reports = [{"hosts": names, "report": json.loads(text)} for text, names in hosts.items()]
        events.emit("hello", size=library.size, reports=reports, hosts=[h for h, _ in everyone])


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None
