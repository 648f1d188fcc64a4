"""What a launch command says about its job, and how to get variables to its remote ranks."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.core.errors import InputError
from autotune.core.files import read_text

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
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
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
_SLURM_SHORT = re.compile(r"-[EHlOQsuvXZ]*(?:[IKk].*|([A-Za-z])(.*))?", re.DOTALL)
_HOST_LISTS = ("H", "host", "hosts")
_HOST_FILES = ("hostfile", "machinefile", "default-hostfile", "f")
_RANK_COUNTS = ("n", "np", "c")


class _Option(NamedTuple):
    """A launcher's option, named without its dashes, and the words that it takes up."""

    name: str
    values: list[str]
    start: int
    end: int


class _Program(NamedTuple):
    """One program of a launch. Both launchers take ":" to start another."""

    start: int
    options: list[_Option]
    variables: dict[str, str]
    """What an `env` in front of the program sets."""

    def value(self, *names: str) -> str | None:
        given = [o.values[0] for o in self.options if o.name in names and o.values]
        return given[-1] if given else None


class _Launch(NamedTuple):
    launcher: str | None
    """`mpiexec`, `srun`, or None where the command starts with neither."""
    programs: list[_Program]
    variables: dict[str, str]
    """What is set in front of the launcher."""


def _read(command: Sequence[str]) -> _Launch:
    """Read only what comes before each program, so that its own arguments are never touched."""
    index, variables = _past_wrappers(command, 0)
    name = os.path.basename(command[index]) if index < len(command) else ""
    launcher = "mpiexec" if _MPIEXEC.fullmatch(name) else "srun" if name == "srun" else None
    programs = []
    while launcher and index < len(command):
        options, end = _options(command, index + 1, is_slurm=launcher == "srun")
        programs.append(_Program(index + 1, options, _past_wrappers(command, end)[1]))
        index = next((i for i in range(end, len(command)) if command[i] == ":"), len(command))
    return _Launch(launcher, programs, variables)


def _past_wrappers(command: Sequence[str], index: int) -> tuple[int, dict[str, str]]:
    """Where the real program stands behind `env`, `time` and the like, and what they set."""
    variables = {}
    valued: Sequence[str] | None = None
    while index < len(command):
        word = command[index]
        if os.path.basename(word) == "salloc":
            options, end = _options(command, index + 1, is_slurm=True)
            nodes = _Program(index, options, {}).value("N", "nodes")
            variables["SLURM_JOB_NUM_NODES"], index = nodes or "unknown", end - 1
        elif os.path.basename(word) in _WRAPPERS:
            valued = _WRAPPERS[os.path.basename(word)]
        elif match := _ASSIGNMENT.fullmatch(word):
            variables[match[1]] = match[2]
        elif valued is None or not re.fullmatch(r"-.*|run|[\d.,:-]+[smhd]?|0x\w+", word):
            break
        elif word in valued:
            index += 1
        index += 1
    return index, variables


def _options(command: Sequence[str], index: int, *, is_slurm: bool) -> tuple[list[_Option], int]:
    """A launcher's own options, and where its program stands."""
    options: list[_Option] = []
    while index < len(command) and command[index].startswith("-"):
        if command[index] == "--":
            return options, index + 1
        name, attached, count = _split(command[index], is_slurm)
        following = list(command[index + 1 : index + 1 + count])
        if count == 1 and following and following[0].startswith("-"):
            following = []
        elif count == 2 and following and "=" in following[0]:
            following = following[:1]  # MPICH also takes -genv NAME=value.
        end = index + 1 + len(following)
        options.append(_Option(name, attached + following, index, end))
        index = end
    return options, index


def _split(word: str, is_slurm: bool) -> tuple[str, list[str], int]:
    """An option's name, the value attached to it, and how many more words it takes."""
    if is_slurm and (short := _SLURM_SHORT.fullmatch(word)):
        return short[1] or "", [short[2]] if short[2] else [], int(bool(short[1]) and not short[2])
    name, equals, value = word.lstrip("-").partition("=")
    if equals:
        return name, [value], 0
    if re.fullmatch(r"[Nn]\d+", name):
        return name[0], [name[1:]], 0
    flags = _SLURM_FLAGS if is_slurm else _MPIEXEC_FLAGS
    return name, [], 0 if flags.fullmatch(name) else 2 if name in _PAIRS else 1


def find_open_mpi_launcher(command: Sequence[str], site: Mapping[str, str]) -> str | None:
    """The path of the command's `mpiexec`, unless it is MPICH's or there is none."""
    launch = _read(command)
    if launch.launcher != "mpiexec":
        return None
    found = shutil.which(command[launch.programs[0].start - 1], path=site.get("PATH"))
    if found is None:
        return None
    real = Path(found).resolve()
    is_open_mpi = "hydra" not in real.name and (real.parent / "ompi_info").exists()
    return found if is_open_mpi else None


def settings_in(command: Sequence[str]) -> dict[str, str]:
    """Variables that the command itself sets, by `env`, `-x`, `-genv`, `--export` or `--mca`."""
    launch = _read(command)
    for_ranks: dict[str, str] = {}
    for program in launch.programs:
        for name, values, _, _ in program.options:
            if name in ("mca", "gmca", "omca") and len(values) == 2:
                for_ranks[f"OMPI_MCA_{values[0]}"] = values[1]
            elif name in ("genv", "env") and len(values) == 2:
                for_ranks[values[0]] = values[1]
            elif name == "export" and values:
                for_ranks |= _assignments(values[0].split(","))
            elif name in ("x", "genv", "env"):
                for_ranks |= _assignments(values)
        for_ranks |= program.variables
    for_ranks.pop("PATH", None)  # The ranks' path is not where the launcher is found.
    return launch.variables | _assignments(_env_list(for_ranks)) | for_ranks


def _assignments(words: Iterable[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}


def _env_list(variables: Mapping[str, str]) -> list[str]:
    return [item for item in variables.get("OMPI_MCA_mca_base_env_list", "").split(";") if item]


def nodes_of(command: Sequence[str], site: Mapping[str, str]) -> int | None:
    """How many nodes the job will span, or None where neither command nor scheduler says."""
    launch = _read(command)
    site = {**site, **launch.variables}
    allocated = _count(site.get("SLURM_STEP_NUM_NODES") or site.get("SLURM_JOB_NUM_NODES"))
    if launch.launcher is None:
        return allocated
    if launch.launcher == "srun":
        return _srun_nodes(launch.programs[0], allocated) if len(launch.programs) == 1 else None
    try:
        slots = _slots_by_host(launch.programs)
    except InputError:
        return None  # The launcher will have its own words for a bad host file.
    if not slots:
        if not allocated:
            schedulers = ("SLURM_JOB_NUM_NODES", "PBS_NODEFILE", "LSB_HOSTS", "PE_HOSTFILE")
            return None if any(name in site for name in schedulers) else 1
        groups = re.findall(r"(\d+)(?:\(x(\d{1,6})\))?", site.get("SLURM_TASKS_PER_NODE", ""))
        slots = [_count(tasks) for tasks, times in groups for _ in range(int(times or 1))]
        slots = (slots + [None] * allocated)[:allocated]
    return _nodes_filled(slots, launch.programs)


def _srun_nodes(program: _Program, allocated: int | None) -> int | None:
    tasks = _count(program.value("n", "ntasks"))
    nodes = allocated
    if asked := program.value("N", "nodes"):
        least, _, most = asked.partition("-")
        nodes = _count(least) if most in ("", least) else None
    elif program.value("w", "nodelist", "x", "exclude"):
        nodes = None
    elif not allocated and tasks and (each := _count(program.value("ntasks-per-node"))):
        nodes = -(-tasks // each)
    return 1 if tasks == 1 else min(nodes, tasks) if nodes and tasks else nodes


def _slots_by_host(programs: Sequence[_Program]) -> list[int | None]:
    listed: dict[str, int | None] = {}
    filed: dict[str, int | None] = {}
    for name, values, _, _ in (option for program in programs for option in program.options):
        if name in _HOST_LISTS and values:
            for host, _, count in (entry.partition(":") for entry in values[0].split(",")):
                listed[host] = (listed.get(host) or 0) + (_count(count) or 1)
        elif name in _HOST_FILES and values:
            filed |= read_hostfile(Path(values[0]))
    # Beside a host file, a list only chooses among its hosts.
    return [filed.get(host, count) for host, count in (listed or filed).items()]


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Hosts and their slots, from lines of `host`, `host:4` or `host slots=4`."""
    slots: dict[str, int | None] = {}
    for line in read_text(path, "host file", 2**22).splitlines():
        match = re.match(
            r"\s*([^\s:#]+)(?::(\d+)|[^#]*?\s(?i:slots|cpu|count)\s*=\s*(\d+))?", line
        )
        if match:
            count = _count(match[2] or match[3])
            slots[match[1]] = (slots[match[1]] or 1) + (count or 1) if match[1] in slots else count
    if not slots:
        raise InputError(f'{path} names no host. Give one on each line, such as "node1 slots=4".')
    return slots


def _nodes_filled(slots: Sequence[int | None], programs: Sequence[_Program]) -> int | None:
    first = programs[0]
    counts = [_count(program.value(*_RANK_COUNTS)) for program in programs]
    if len(slots) == 1 or None in counts:
        return len(slots)
    ranks = sum(filter(None, counts))
    mapping = (first.value("map-by") or "").lower()
    if mapping.startswith("node") or any(o.name in ("pernode", "bynode") for o in first.options):
        return min(ranks, len(slots))
    per_node = re.match(r"ppr:(\d+):node", mapping)
    stated = per_node[1] if per_node else first.value("N", "npernode", "ppn", "perhost")
    if each := _count(stated):
        slots = [each] * len(slots)
    elif re.search(r"ppr:|pe=|span", mapping):
        return None  # It depends on the nodes' sockets and cores.
    for used, count in enumerate(slots, start=1):
        if count is None:
            return None
        ranks -= count
        if ranks <= 0:
            return used
    return len(slots)


def _count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\d{1,8}", text) else None


def forwarding(command: Sequence[str], names: Sequence[str], site: Mapping[str, str]) -> list[str]:
    """The command with whatever options its launcher needs to pass these variables on."""
    words, launch = list(command), _read(command)
    if names and launch.launcher == "srun":
        for program in reversed(launch.programs):
            _set_options(words, program, _srun_options(program, names, site))
        return words
    # Open MPI passes on its own variables unasked. MPICH's launcher passes on everything.
    needed = [name for name in names if not name.startswith("OMPI_")]
    if not needed or not find_open_mpi_launcher(words, site):
        return words
    if listed := _env_list({**site, **settings_in(words)}):
        # Open MPI refuses -x beside this list, so the list has to grow.
        longer = ["--mca", "mca_base_env_list", ";".join([*listed, *needed])]
        given = [o for p in launch.programs for o in p.options if o.values[:1] == longer[1:2]]
        start = launch.programs[0].start
        words[slice(given[-1].start, given[-1].end) if given else slice(start, start)] = longer
        return words
    for program in reversed(launch.programs):  # -x holds for one program only.
        words[program.start : program.start] = [word for name in needed for word in ("-x", name)]
    return words


def _srun_options(
    program: _Program, names: Sequence[str], site: Mapping[str, str]
) -> dict[str, str]:
    kept = {}
    exported = program.value("export") or site.get("SLURM_EXPORT_ENV") or "ALL"
    if "ALL" not in exported.upper().split(","):
        kept["export"] = [] if exported.upper() in ("NONE", "NIL") else [exported]
    if program.value("container-image", "container-name"):
        # Under pyxis the image's own variables win unless they are named here.
        kept["container-env"] = (program.value("container-env") or "").split()
    return {option: ",".join([*values, *names]) for option, values in kept.items()}


def _set_options(words: list[str], program: _Program, values: Mapping[str, str]) -> None:
    unplaced = dict(values)
    for option in reversed(program.options):  # Of repeated options, the last counts.
        if option.name in unplaced:
            words[option.start : option.end] = [f"--{option.name}={unplaced.pop(option.name)}"]
    words[program.start : program.start] = [f"--{k}={v}" for k, v in unplaced.items()]
