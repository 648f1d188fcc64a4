"""Parse a launch command into wrappers such as `env`, the launcher, and its options."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

_MPIEXEC = re.compile(r"(mpiexec|mpirun|orterun|prterun)(\.\w+)?")
# Programs that only start another, with their words that take a value which is not a number.
_WRAPPERS = {
    "env": ("-u", "--unset", "-C", "--chdir"),
    "time": ("-f", "--format", "-o", "--output"),
    "timeout": ("-s", "--signal"),
    "stdbuf": ("-i", "-o", "-e"),
    "sudo": ("-u", "-g"),
    **dict.fromkeys(("nice", "ionice", "nohup", "setsid", "taskset", "numactl"), ()),
    **dict.fromkeys(("uv", "conda", "micromamba", "pixi", "poetry"), ("-n", "--name", "-p")),
}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# Options that take no value, or two. The rest are taken to have one.
_MPIEXEC_FLAGS = re.compile(
    r"(no)?oversubscribe|allow-run-as-root|(tag|timestamp)-output|merge-stderr-to-stdout|quiet"
    r"|verbose|[qvdlV]|xml|display-[\w-]+|report-(bindings|child-jobs-separately|state-on-timeout)"
    r"|use-hwthread-cpus|pernode|nolocal|by(node|core|slot)|bind-to-(core|socket)|novm|noprefix"
    r"|debug(-devel|-daemons|-daemons-file)?|leave-session-attached|do-not-(launch|resolve)"
    r"|continuous|(en|dis)able-recovery|get-stack-traces|show-progress|fwd-mpirun-port|output-"
    r"proctable|preload-binary|s|set-cwd-to-session-dir|index-argv-by-rank|stop-(on-exec|in-init)"
    r"|prepend-rank|g?env(all|none)|print-(rank-map|all-exitcodes)|disable-(x|auto-cleanup)"
)
_PAIRS = {"mca", "gmca", "omca", "prtemca", "pmixmca", "gpmixmca", "genv", "env"}
_SLURM_FLAGS = re.compile(
    r"bcast|compress|contiguous|disable-status|exact|exclusive|hold|immediate|kill-on-bad-exit"
    r"|label|multi-prog|nice|no-(allocate|kill|bell|shell)|overcommit|overlap|oversubscribe|x11"
    r"|preserve-env|propagate|pty|quiet|quit-on-interrupt|reboot|resv-ports|send-libs|spread-job"
    r"|test-only|unbuffered|use-min-nodes|verbose|whole|(no-)?container-(mount-home|writable"
    r"|readonly|remap-root|entrypoint|entrypoint-log)"
)
_DEEPSPEED_FLAGS = re.compile(
    r"module|no_(python|local_rank|ssh|ssh_check)|force_multi|save_pid|bind_cores_to_rank|q|quiet"
    r"|elastic_training"
)
_FLAGS = {"mpiexec": _MPIEXEC_FLAGS, "srun": _SLURM_FLAGS, "deepspeed": _DEEPSPEED_FLAGS}
_NAMES = {"srun": "srun", "deepspeed": "deepspeed", "ds": "deepspeed"}
_ANY_LAUNCHER = re.compile(rf"{_MPIEXEC.pattern}|({'|'.join(_NAMES)})(\.\w+)?")
_SLURM_SHORT = re.compile(r"-[EHlOQsuvXZ]*(?:[IKk].*|([A-Za-z])(.*))?", re.DOTALL)


class Option(NamedTuple):
    """A launcher's option, named without its dashes, and the words that it takes up."""

    name: str
    values: list[str]
    start: int
    end: int


class Program(NamedTuple):
    """One program of a launch. mpiexec and srun take ":" to start another."""

    start: int
    end: int
    """The launcher's options and any wrappers lie between these. The program is at `end`."""
    options: list[Option]
    variables: dict[str, str]
    """What an `env` in front of the program sets."""

    def value(self, *names: str) -> str | None:
        given = [o.values[0] for o in self.options if o.name in names and o.values]
        return given[-1] if given else None


class Launch(NamedTuple):
    launcher: str | None
    """`mpiexec`, `srun`, `deepspeed`, or None for a command whose ranks inherit everything."""
    start: int
    """The launcher's index, or the program's if there is none."""
    programs: list[Program]
    variables: dict[str, str]
    """What is set in front of the launcher."""


def mentions_launcher(command: Sequence[str]) -> bool:
    """Whether any word is a launcher, even behind a program that `read_launch` cannot see past."""
    return any(_ANY_LAUNCHER.fullmatch(PurePath(word).name) for word in command)


def read_launch(command: Sequence[str]) -> Launch:
    """Parse what comes before each program. The program's own arguments are never read."""
    start, variables = _past_wrappers(command, 0)
    name = os.path.basename(command[start]) if start < len(command) else ""
    launcher = "mpiexec" if _MPIEXEC.fullmatch(name) else _NAMES.get(name)
    index, programs = start, []
    while launcher and index < len(command):
        options, end = _options(command, index + 1, launcher)
        end, for_program = _past_wrappers(command, end)
        programs.append(Program(index + 1, end, options, for_program))
        if launcher == "deepspeed":
            break
        index = next((i for i in range(end, len(command)) if command[i] == ":"), len(command))
    return Launch(launcher, start, programs, variables)


def _past_wrappers(command: Sequence[str], index: int) -> tuple[int, dict[str, str]]:
    """Skip `env`, `time` and the like. Give the program's index, and the variables set."""
    variables = {}
    valued: Sequence[str] | None = None
    while index < len(command):
        word = command[index]
        if os.path.basename(word) == "salloc":
            options, end = _options(command, index + 1, "srun")
            nodes = Program(index, end, options, {}).value("N", "nodes")
            variables["SLURM_JOB_NUM_NODES"], index = nodes or "unknown", end - 1
        elif os.path.basename(word) in _WRAPPERS:
            valued = _WRAPPERS[os.path.basename(word)]
        elif match := ASSIGNMENT.fullmatch(word):
            variables[match[1]] = match[2]
        elif valued is None or not re.fullmatch(r"-.*|run|[\d.,:-]+[smhd]?|0x\w+", word):
            break
        elif word in valued:
            index += 1
        index += 1
    return index, variables


def _options(command: Sequence[str], index: int, launcher: str) -> tuple[list[Option], int]:
    """Parse a launcher's own options, and give its program's index."""
    options: list[Option] = []
    while index < len(command) and command[index].startswith("-"):
        if command[index] == "--":
            return options, index + 1
        name, attached, count = _split(command[index], launcher)
        following = list(command[index + 1 : index + 1 + count])
        if count == 1 and following and following[0].startswith("-") and name != "launcher_args":
            following = []
        elif count == 2 and following and "=" in following[0]:
            following = following[:1]  # MPICH also takes -genv NAME=value.
        end = index + 1 + len(following)
        options.append(Option(name, attached + following, index, end))
        index = end
    return options, index


def _split(word: str, launcher: str) -> tuple[str, list[str], int]:
    """An option's name, the value attached to it, and how many more words it takes."""
    if launcher == "srun" and (short := _SLURM_SHORT.fullmatch(word)):
        return short[1] or "", [short[2]] if short[2] else [], int(bool(short[1]) and not short[2])
    name, equals, value = word.lstrip("-").partition("=")
    if equals:
        return name, [value], 0
    if re.fullmatch(r"[Nn]\d+", name):
        return name[0], [name[1:]], 0
    return name, [], 0 if _FLAGS[launcher].fullmatch(name) else 2 if name in _PAIRS else 1
