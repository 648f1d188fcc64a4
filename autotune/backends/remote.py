"""The tuner's side of one worker launch: start it, check who answered, watch for silence."""

import hashlib
import io
import json
import re
import shlex
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from autotune import worker
from autotune.backends.base import BrokenLaunchError
from autotune.core.cell import Scale
from autotune.core.errors import AutotuneError, plural
from autotune.core.files import write_atomically
from autotune.core.library import LIBRARIES
from autotune.core.measurement import Status
from autotune.launchers.process import LaunchProcess
from autotune.worker import events

Event = dict[str, Any]
_POLL_S = 0.2
_OVERRUN_S = 0.5
_EXIT_S = 5.0
_TELLING = re.compile(r"error|signal|abort|fail|not found|no such|unable|cannot", re.IGNORECASE)


class MismatchError(AutotuneError):
    """The ranks are not the job that was asked for, so nothing that they measure would hold."""


def write_worker(path: Path) -> None:
    """Zip the worker, so that it runs wherever there is numpy with mpi4py or torch."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("__main__.py", "from autotune.worker.__main__ import main\nmain()\n")
        archive.writestr("autotune/__init__.py", "")
        package = Path(worker.__file__).parents[1]
        for pattern in ("worker/*.py", "libraries/*/worker.py", "libraries/*/worker/*.py"):
            for source in sorted(package.glob(pattern)):
                archive.write(source, source.relative_to(package.parent))
        for folder in ("libraries", *(f"libraries/{name}" for name in LIBRARIES)):
            archive.writestr(f"autotune/{folder}/__init__.py", "")
    write_atomically(path, buffer.getvalue())


def watch(
    command: Sequence[str],
    env: Mapping[str, str],
    log_path: Path,
    patience_s: Callable[[], float],
    seconds_left: Callable[[], float],
) -> Iterator[Event]:
    """A launch's events until it is done or out of time. A crash or a silence is raised."""
    with LaunchProcess(command, env) as process:
        heard_at = time.monotonic()
        while (lines := process.read_lines(_POLL_S)) is not None:
            for line in lines:
                event = events.parse(line)
                if event is None:
                    process.tail.append(line)
                    continue
                if event["event"] == "hello":
                    process.note_descendants()
                elif event["event"] == "done":
                    process.wait(min(_EXIT_S, max(seconds_left(), 0) + _OVERRUN_S))
                    return
                yield event
                heard_at = time.monotonic()
            if seconds_left() < -_OVERRUN_S:
                return
            if time.monotonic() - heard_at > patience_s():
                status, cause = Status.HUNG, f"no answer for {patience_s():.0f} s"
                break
        else:
            status, cause = Status.CRASHED, _cause(process)
        with suppress(OSError):
            log_path.write_text("\n".join([f"$ {shlex.join(command)}", *process.tail, ""]))
    raise BrokenLaunchError(status, f"{cause} (output in {log_path})")


def _cause(process: LaunchProcess) -> str:
    lines = [line.strip() for line in process.tail]
    raised = [line for line in lines if re.search(r"\b\w+(Error|Exception): ", line)]
    telling = next(iter(raised or filter(_TELLING.search, lines)), lines[-1] if lines else "")
    return f"exit status {process.wait(1.0)}: {telling[:300]}".rstrip(": ")


def expected_report(env: Mapping[str, str], files: Sequence[Path]) -> dict[str, str]:
    digests = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    return {**env, **digests}


def check_hello(hello: Event, scale: Scale, expected: Mapping[str, str]) -> None:
    """Stop the run unless every rank has the same library, and our settings and files."""
    if hello["size"] != scale.ranks:
        raise MismatchError(
            f"asked for {plural(scale.ranks, 'rank')} but got a job of {hello['size']}. The "
            "launcher belongs to another MPI than the one that mpi4py loads: set MPI4PY_LIBMPI "
            'to its library, or "mpiexec" in the cluster file.'
        )
    reports = hello["reports"]
    expected = {"library": reports[0]["report"]["library"], **expected}
    for entry in reports:
        for name, value in expected.items():
            if (found := entry["report"].get(name)) == value:
                continue
            hosts = ", ".join(entry["hosts"][:8])
            if name == "library":
                others = ", ".join(reports[0]["hosts"][:8]) if entry is not reports[0] else ""
                raise MismatchError(
                    f"{hosts} loaded {found}, but {others or 'the first launch'} loaded {value}. "
                    "Give every node the same library."
                )
            if name.startswith("/"):
                raise MismatchError(
                    f"{hosts} cannot read {name}. Put --out on a file system that all nodes share."
                )
            # The values are left out of the message: a site's variables can be secrets.
            raise MismatchError(
                f"{name} is {'missing' if found is None else 'different'} on {hosts}. "
                "Check what the login files or the image set there."
            )


def write_plan(path: Path, plan: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(plan))
