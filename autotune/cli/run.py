"""`autotune run`: exec the command, with a profile in its environment."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

from autotune.cli import RUNTIME_COMMANDS
from autotune.cli.arguments import Parser, count_of, split_command
from autotune.core.errors import AutotuneError, InputError, os_error_as
from autotune.core.files import own_bundle
from autotune.core.stderr import lenient_stderr
from autotune.profile.catalog import is_catalog
from autotune.profile.document import load_profile
from autotune.profile.launch.wrapping import Wrapped, wrap
from autotune.profile.model import Profile
from autotune.profile.precedence import is_disabled
from autotune.profile.target import target_of

_USAGE = (
    "autotune run PROFILE [--dry-run [--json]] [--strict] [--require-rules] [--nodes N] "
    "[--audit DIR] -- COMMAND..."
)
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def _parser() -> Parser:
    parser = Parser(_USAGE, RUNTIME_COMMANDS["run"])
    in_bundle: dict[str, Any] = {"nargs": "?", "default": here} if (here := own_bundle()) else {}
    parser.add_argument(
        "profile", metavar="PROFILE", help="a profile.json, or its run folder", **in_bundle
    )
    parser.add_argument("--dry-run", action="store_true", help="print every change; run nothing")
    parser.add_argument("--json", action="store_true", help="with --dry-run: one JSON object")
    parser.add_argument("--strict", action="store_true", help="refuse a profile not measured here")
    parser.add_argument(
        "--require-rules", action="store_true", help="refuse a job that would get no rule"
    )
    parser.add_argument(
        "--nodes",
        type=count_of("nodes"),
        metavar="N",
        help="the job's nodes, if the command hides them",
    )
    parser.add_argument(
        "--audit", metavar="DIR", help="have each NCCL rank record its rules for `autotune audit`"
    )
    return parser


def run(arguments: list[str]) -> int:
    if sys.stderr is sys.__stderr__:
        sys.stderr = lenient_stderr()
    own, command = split_command(arguments)
    options = _parser().parse_args(own)
    if not command:
        raise InputError(f"there is no command to run. Use: {_USAGE}")
    if options.json and not options.dry_run:
        raise InputError("--json is only for --dry-run, since the output is the job's. Add that.")
    if is_disabled(os.environ):
        # The off switch has to work when the profile is what is broken, so it is not even read.
        warning = "AUTOTUNE_DISABLE is set: no profile applies."
        wrapped = Wrapped(command=command, mismatches=[], warnings=[warning])
    else:
        wrapped = _wrap(options, command)
        if options.require_rules and (wrapped.unreached or not wrapped.fit.rules):
            unfit = [wrapped.fit.summary, *wrapped.conflicts] if wrapped.fit.summary else []
            why = " ".join(wrapped.unreached or unfit or wrapped.mismatches)
            raise AutotuneError(f"not started, because of --require-rules: {why}")
    if options.strict and wrapped.mismatches:
        raise AutotuneError(f"not started, because of --strict: {wrapped.mismatches[0]}")
    conflicts = [] if options.dry_run else wrapped.conflicts
    unchecked = wrapped.unchecked if options.strict else []
    if line := _headline(options.profile, wrapped):
        print(line, file=sys.stderr, flush=True)
    for message in (*wrapped.mismatches, *unchecked, *wrapped.warnings, *conflicts):
        print(f"warning: {message}", file=sys.stderr, flush=True)
    for note in wrapped.notes:
        print(f"note: {note}", file=sys.stderr, flush=True)
    if options.dry_run:
        from autotune.cli.dry_run import print_changes

        print_changes(options.profile, wrapped, options.json)
        return 0
    return _exec(wrapped)


def _headline(profile: str, wrapped: Wrapped) -> str | None:
    """What the job will get. Where each rank runs the wrapper, the first speaks for all."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    fit = wrapped.fit
    if fit.is_untuned:
        return f"warning: {profile}: {fit.summary}"
    if not fit.summary or rank != "0":
        return None
    doubt = "may not reach the ranks; if it does, " if wrapped.unreached else ""
    return f"autotune: {profile}: {doubt}{fit.summary}"


def _wrap(options: argparse.Namespace, command: list[str]) -> Wrapped:
    gc.disable()  # This process is about to be replaced, and a range's rules are many objects.
    if not is_catalog(options.profile):
        return _with_profile(load_profile(options.profile), options, command)
    from autotune.profile.choice import pick_for

    pick, passed_over = pick_for(Path(options.profile), command, os.environ, options.nodes)
    for warning in passed_over:
        print(f"warning: {warning}", file=sys.stderr)
    if pick.profile is None:
        untouched = "" if options.strict or options.require_rules else " The job runs untouched."
        return Wrapped(command=command, mismatches=[pick.why + untouched])
    print(f"note: {pick.why}", file=sys.stderr)
    options.profile = str(pick.profile.path)
    wrapped = _with_profile(pick.profile, options, command)
    wrapped.mismatches += pick.mismatches
    return wrapped


def _with_profile(profile: Profile, options: argparse.Namespace, command: list[str]) -> Wrapped:
    if options.audit is None:
        return wrap(profile, command, os.environ, nodes=options.nodes)
    if not (variable := target_of(profile).audit_variable):
        raise InputError(f"the profile is for {profile.backend}, which has no --audit. Drop it.")
    folder = os.path.abspath(options.audit)
    wrapped = wrap(profile, command, {**os.environ, variable: folder}, nodes=options.nodes)
    if not wrapped.rules:
        wrapped.warnings.append("no rule applies, so --audit will record nothing.")
    if not options.dry_run:
        remedy = "Give a folder that every node can write."
        with os_error_as(f"--audit: cannot make {folder}", remedy):
            os.makedirs(folder, exist_ok=True)
    return wrapped


def _exec(wrapped: Wrapped) -> int:
    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = wrapped.command[0]
    try:
        os.execvpe(program, wrapped.command, {**os.environ, **wrapped.env})
    except (FileNotFoundError, ValueError):
        print(f'error: "{program}" was not found. Check its name and PATH.', file=sys.stderr)
        return 127
    except OSError as error:
        print(f'error: cannot run "{program}": {error.strerror}.', file=sys.stderr)
        return 126
