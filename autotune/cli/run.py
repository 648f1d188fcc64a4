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

_USAGE = """\
autotune run PROFILE|FOLDER [--dry-run [--json]] [--strict]
                    [--require-rules] [--nodes N] [--audit DIR] -- COMMAND..."""
_EPILOG = """\
run sets the profile's variables and becomes COMMAND, so signals, output and
exit status pass through. Your own settings win, with a warning. Its own exit
status is 1 for a refusal, 2 for bad input, and 126 or 127 if COMMAND cannot
be started.

the job's scale:
  It is read from torchrun, accelerate and its configuration file or DeepSpeed's
  host file, or else from srun, sbatch, mpiexec and the Slurm allocation. Behind
  srun, the step's nodes count. The hosts of an NVLink domain are one node.

launchers, which may be nested or stand behind a prefix such as `uv run`:
  srun, sbatch  The variables join an --export that lacks ALL, whether that is
                an option, a variable or an #SBATCH line.
  pyxis         --container-env and --container-mounts are extended.
  mpiexec       Open MPI gets -x, and MPICH needs nothing. An MPI that cannot
                be identified gets `env NAME=VALUE` in front of the program.
  docker run    It gets --env and a read-only --mount. So does podman.
  apptainer     It gets --bind, and APPTAINERENV_ variables, which get past
                --cleanenv. Singularity gets SINGULARITYENV_ ones.
  deepspeed     DS_ENV_FILE names a private copy of your .deepspeed_env with
                the variables added, also where accelerate starts it.
  ray job       The variables join env_vars in --runtime-env-json.
  vllm          They are named in VLLM_RAY_EXTRA_ENV_VARS_TO_COPY.
  For ssh, kubectl, docker exec, sudo and the like, a warning names what works.

choosing from a FOLDER:
  It holds JSON files, run folders or bundles, one level deep. Hidden names are
  skipped, and a damaged profile is passed over with a warning. A profile fits
  if the job has each of these that its fingerprint names:
  library       The NCCL or MPI that COMMAND would load, to the last digit of
                its version. A command with Python in it is matched with NCCL
                first, and any other with MPI. An unseen library never fits.
  partition     Slurm's, if it is known. A profile may list several: "a,b".
  gpu, fabric,  This node's, if it runs ranks and is the only one to choose.
  cpu
  One that was tuned live wins, then the one with more matches, then one for
  the job's node count, then the name that sorts last. If equals differ in
  something that was not compared, none is chosen.

environment:
  AUTOTUNE_DISABLE      Apply nothing, unless it is empty, 0, false or no.
  AUTOTUNE_CACHE        The folder for the rules, which every node must be able
                        to read. Default: .autotune/ beside the profile, then
                        ~/.cache/autotune, then for this node's own ranks a
                        private folder in TMPDIR, /tmp or /dev/shm.
  AUTOTUNE_FINGERPRINT  What run cannot see when it chooses from a FOLDER, as in
                        "library=nccl-2.28.9,gpu=NVIDIA H100 80GB HBM3".
  AUTOTUNE_IGNORE       Warnings to silence, with commas between them. Only
                        these can be: fp8, of rules that choose ring on over 8
                        ranks; knob-scale, of launch knobs at a node count far
                        from those that the profile's rules or range are for;
                        and mpiexec, of a launcher that is no known MPI's."""
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def _parser() -> Parser:
    parser = Parser(_USAGE, RUNTIME_COMMANDS["run"], _EPILOG)
    in_bundle: dict[str, Any] = {"nargs": "?", "default": here} if (here := own_bundle()) else {}
    parser.add_argument(
        "profile",
        metavar="PROFILE",
        help="a profile.json, its run folder or bundle, or a FOLDER of profiles to choose from",
        **in_bundle,
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print every change and conflict; start nothing"
    )
    parser.add_argument("--json", action="store_true", help="with --dry-run: one JSON object")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="refuse a profile that was tuned on another library version, GPU, fabric or "
        "partition, was replayed, was imported and never verified, or loads other code; and a "
        "FOLDER in which none fits",
    )
    parser.add_argument(
        "--require-rules",
        action="store_true",
        help="refuse a job if no rule is for a communicator of all its ranks, its scale is "
        "unknown, or its ranks cannot be reached",
    )
    parser.add_argument(
        "--nodes",
        type=count_of("nodes"),
        metavar="N",
        help="the job's node count, in place of what COMMAND and Slurm say",
    )
    parser.add_argument(
        "--audit",
        metavar="DIR",
        help="have each NCCL rank record its rules for `autotune audit`, in a new folder that "
        "every node can write; it is mounted in a container too",
    )
    return parser


def run(arguments: list[str]) -> int:
    if sys.stderr is sys.__stderr__:
        sys.stderr = lenient_stderr()
    own, command = split_command(arguments)
    parser = _parser()
    options = parser.parse_args(own)
    if not command:
        parser.error("there is no command to run")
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
