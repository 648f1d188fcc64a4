"""`autotune trace`: capture a workload from an unmodified job."""

import argparse
import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from autotune.cli import RUNTIME_COMMANDS
from autotune.cli.arguments import Parser, count_of, split_command
from autotune.core.cell import MAX_RANKS
from autotune.core.errors import InputError, plural
from autotune.profile.launch.submission import refuse_submission
from autotune.workloads.tracing.capture import NO_TRACE, SKIP, Capture
from autotune.workloads.tracing.ending import (
    is_handed_on,
    passing_signals_on,
    stop_job,
    wait_until,
)

_USAGE = "autotune trace [OPTIONS] -- COMMAND..."
_EPILOG = """\
The job's output and exit status pass through. A job that succeeds and leaves
no trace gives status 1. The job's Python does not need autotune: the tracer
arrives on PYTHONPATH and LD_PRELOAD, in front of your own values. sbatch is
refused without --wait.

A torch job's step ends with the optimizer's update, or with autotune.step().
A job that ends early keeps its whole steps, and one that makes none gives its
start, up to 1,000 calls of torch.distributed. Tracing stops if the job starts
its own profiler. Beside torch or NCCL, MPI's calls are kept in DIR/.mpi.

In any other job, a step is the shortest sequence of calls that repeats. If
there is none, every call is kept, up to 100,000 a process. With --stop, a
start-up that repeats as often as the steps should is taken for them.

Under --stop, torch's ranks exit together without the job's own clean-up. Any
other job gets SIGTERM, and SIGKILL after 40 s. NCCL's log, which stands in
where our plugin cannot be its profiler, ignores --stop and --only-ranks.
"""
_HANDED_ON = (
    "The trace is complete. torch's ranks exit now. Any other job belongs to its scheduler, so "
    "end it there, as with scancel. Waiting for it to end."
)


def _parser() -> Parser:
    parser = Parser(_USAGE, RUNTIME_COMMANDS["trace"], _EPILOG)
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
        help="steps to keep (default: 5, or 100 with MPI)",
    )
    parser.add_argument(
        "--skip",
        type=count_of("steps", least=0),
        default=SKIP,
        metavar="N",
        help=f"steps to leave out first (default: {SKIP})",
    )
    parser.add_argument(
        "--stop", action="store_true", help="end the job after those steps, with status 0"
    )
    parser.add_argument(
        "--only-ranks",
        type=_ranks,
        default=(),
        metavar="LIST",
        help="record only these ranks, such as 0,8-15",
    )
    return parser


def _ranks(text: str) -> set[int]:
    ranks: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r" *(\d+)(?:[-:](\d+))? *", part)
        if not span or not int(span[1]) <= (last := int(span[2] or span[1])) < MAX_RANKS:
            raise argparse.ArgumentTypeError(f'"{text}" is not a list of ranks, such as 0,8-15')
        ranks.update(range(int(span[1]), last + 1))
    return ranks


def trace(arguments: list[str]) -> int:
    own, rest = split_command(arguments)
    options = _parser().parse_intermixed_args(own)
    if not (command := options.command + rest):
        raise InputError(f"there is no command to trace. Use: {_USAGE}")
    refuse_submission(command, os.environ, "autotune trace", may_wait=True)
    names = (f"trace-{number}" if number > 1 else "trace" for number in itertools.count(1))
    folder = options.out or next(Path(name) for name in names if not os.path.lexists(name))
    with Capture(
        command,
        os.environ,
        folder,
        steps=options.steps,
        skip=options.skip,
        only_ranks=options.only_ranks,
        stops=options.stop,
    ) as capture:
        for warning in capture.warnings:
            print(f"warning: {warning}", file=sys.stderr, flush=True)
        if options.stop:
            print(capture.when_it_stops(), file=sys.stderr, flush=True)
        status = _run_in_foreground(capture, options.stop)
        for line in capture.nccl_warnings():
            print(line, file=sys.stderr)
        captured = capture.collect()
    # Standard output is the job's.
    if captured is None:
        failed = f"the job ended with status {status} before it left a trace."
        hint = " It must also have a rank that --only-ranks names." if options.only_ranks else ""
        print(f"error: {failed if status else NO_TRACE + hint}", file=sys.stderr)
        return status or 1
    for note in captured.notes:
        print(f"warning: {note}", file=sys.stderr)
    what = f"{plural(captured.steps, 'step')} of " if captured.steps else ""
    print(
        f"Traced {what}{plural(captured.ranks, 'rank')} ({captured.source}). "
        f"Next: autotune workload {shlex.quote(str(folder))}",
        file=sys.stderr,
    )
    return status


def _run_in_foreground(capture: Capture, stops: bool) -> int:
    """Run as a shell would, but wait whatever signal comes, so that the trace is collected."""
    command, env = capture.command, {**os.environ, **capture.env}
    try:
        process = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        raise InputError(
            f'cannot run "{command[0]}": {error.strerror}. Check its name and PATH.'
        ) from None

    with passing_signals_on(process):
        is_complete = stops and wait_until(process, capture.is_complete)
        if is_complete and is_handed_on(command):
            capture.release()
            print(_HANDED_ON, file=sys.stderr, flush=True)
        elif is_complete:
            print("The trace is complete, so the job is ended.", file=sys.stderr, flush=True)
            if warning := stop_job(process, command, capture.release):
                print(f"warning: {warning}", file=sys.stderr)
            return 0
        status = process.wait()
    return status if status >= 0 else 128 - status
