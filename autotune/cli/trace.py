"""`autotune trace`: capture a workload from an unmodified job."""

import itertools
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.cli import RUNTIME_COMMANDS
from autotune.cli.arguments import Parser, count_of, split_command
from autotune.core.errors import InputError, plural
from autotune.profile.launch.submission import refuse_submission
from autotune.workloads.tracing.capture import NO_TRACE, SKIP, Capture

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_USAGE = "autotune trace [--out DIR] [--steps N] [--skip N] -- COMMAND..."


def _parser() -> Parser:
    parser = Parser(_USAGE, RUNTIME_COMMANDS["trace"])
    parser.add_argument(
        "command", nargs="*", metavar="-- COMMAND", help="the job, with its launcher"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder that all nodes see (default: trace)"
    )
    parser.add_argument(
        "--steps",
        type=count_of("steps"),
        metavar="N",
        help="steps to keep (default: 5, or 100 with mpi4py)",
    )
    parser.add_argument(
        "--skip",
        type=count_of("steps", least=0),
        default=SKIP,
        metavar="N",
        help=f"steps to leave out first (default: {SKIP})",
    )
    return parser


def trace(arguments: list[str]) -> int:
    own, rest = split_command(arguments)
    options = _parser().parse_intermixed_args(own)
    if not (command := options.command + rest):
        raise InputError(f"there is no command to trace. Use: {_USAGE}")
    refuse_submission(command, os.environ, "autotune trace", may_wait=True)
    names = (f"trace-{number}" if number > 1 else "trace" for number in itertools.count(1))
    folder = options.out or next(Path(name) for name in names if not os.path.lexists(name))
    with Capture(command, os.environ, folder, steps=options.steps, skip=options.skip) as capture:
        status = _run_in_foreground(capture.command, {**os.environ, **capture.env})
        for line in capture.nccl_warnings():
            print(line, file=sys.stderr)
        captured = capture.collect()
    # Standard output is the job's.
    if captured is None:
        failed = f"the job ended with status {status} before it left a trace."
        print(f"error: {failed if status else NO_TRACE}", file=sys.stderr)
        return status or 1
    for note in captured.notes:
        print(f"warning: {note}", file=sys.stderr)
    what = f"{plural(captured.steps, 'step')} of " if captured.steps else ""
    print(
        f"Traced {what}{plural(len(captured.files), 'rank')} ({captured.source}). "
        f"Next: autotune workload {shlex.quote(str(folder))}",
        file=sys.stderr,
    )
    return status


def _run_in_foreground(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Run as a shell would, but wait whatever signal comes, so that the trace is collected."""
    try:
        process = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        raise InputError(
            f'cannot run "{command[0]}": {error.strerror}. Check its name and PATH.'
        ) from None

    def pass_on(number: int, _: object) -> None:
        # The terminal has sent Ctrl-C to the job too, and a second makes launchers quit uncleanly.
        if number != signal.SIGINT or not _has_the_terminal():
            process.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        status = process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _has_the_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
