"""`autotune run`: become the command, with a profile in its environment."""

import argparse
import os
import shlex
import signal
import sys
from typing import NoReturn

from autotune.core.errors import AutotuneError, InputError
from autotune.libraries.nccl.rules import AUDIT_VARIABLE
from autotune.profile.deployment import is_disabled
from autotune.profile.document import load_profile
from autotune.profile.launch.wrapping import Wrapped, wrap

SUMMARY = "Run a command with a profile applied."
_USAGE = "autotune run PROFILE [--dry-run] [--strict] [--nodes N] [--audit DIR] -- COMMAND..."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Use: {_USAGE}")


def _node_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number of nodes')
    return int(text)


def _parser() -> _Parser:
    parser = _Parser(usage=_USAGE, description=SUMMARY, allow_abbrev=False)
    parser.add_argument("profile", metavar="PROFILE", help="a profile.json, or its run folder")
    parser.add_argument("--dry-run", action="store_true", help="print every change; run nothing")
    parser.add_argument("--strict", action="store_true", help="refuse a profile tuned elsewhere")
    parser.add_argument(
        "--nodes", type=_node_count, metavar="N", help="the job's nodes, if the command hides them"
    )
    parser.add_argument(
        "--audit", metavar="DIR", help="have each NCCL rank record its rules for `autotune audit`"
    )
    return parser


def run(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, command = _parser().parse_args(arguments[:split]), arguments[split + 1 :]
    if not command:
        raise InputError(f"there is no command to run. Use: {_USAGE}")
    if is_disabled(os.environ):
        # The off switch has to work when the profile is what is broken, so it is not even read.
        wrapped = Wrapped(
            command=command, warnings=["AUTOTUNE_DISABLE is set: no profile applies."]
        )
    else:
        wrapped = _wrap(options, command)
    if options.strict and wrapped.mismatches:
        raise AutotuneError(f"not started, because of --strict: {wrapped.mismatches[0]}")
    for message in (
        *wrapped.mismatches,
        *wrapped.warnings,
        *wrapped.conflicts * (not options.dry_run),
    ):
        print(f"warning: {message}", file=sys.stderr, flush=True)
    if options.dry_run:
        _print_changes(wrapped)
        return 0
    return _become(wrapped)


def _wrap(options: argparse.Namespace, command: list[str]) -> Wrapped:
    profile = load_profile(options.profile)
    if options.audit is None:
        return wrap(profile, command, os.environ, nodes=options.nodes)
    if profile.backend != "nccl":
        raise InputError(
            f"--audit is for NCCL, but the profile is for {profile.backend}. Drop it."
        )
    folder = os.path.abspath(options.audit)
    wrapped = wrap(profile, command, {**os.environ, AUDIT_VARIABLE: folder}, nodes=options.nodes)
    if AUDIT_VARIABLE not in wrapped.env:
        wrapped.warnings.append("no rule applies, so --audit will record nothing.")
    if not options.dry_run:
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"--audit: cannot make {folder}: {error.strerror}. "
                "Give a folder that every node can write."
            ) from None
    return wrapped


def _print_changes(wrapped: Wrapped) -> None:
    for name, value in wrapped.env.items():
        before = os.environ.get(name, value)
        print(f"set       {name}={shlex.quote(value)}", *[f"(was {before})"] * (before != value))
    for conflict in wrapped.conflicts:
        print(f"conflict  {conflict}")
    print(f"run       {shlex.join(wrapped.command)}")


def _become(wrapped: Wrapped) -> int:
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
