"""What a launch command says about its job, and how to get variables to its remote ranks."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.files import read_text

_MPIEXEC = re.compile(r"(mpiexec|mpirun|orterun|prterun)(\.\w+)?")
_HOST_LISTS = {"-H", "-host", "--host", "-hosts", "--hosts"}
_HOST_FILES = {"-hostfile", "--hostfile", "-machinefile", "--machinefile", "-f"}
_RANK_COUNTS = {"-n", "-np", "--np", "--n", "-c"}
# Launcher options that take no value or two; the rest are taken to have one.
_FLAGS = re.compile(
    r"--?(oversubscribe|nooversubscribe|allow-run-as-root|tag-output|timestamp-output|q|quiet|v"
    r"|verbose|report-bindings|display-map|display-allocation|use-hwthread-cpus|pernode|nolocal"
    r"|merge-stderr-to-stdout|l|label|prepend-rank|genvall|envall|exclusive|overlap|u|unbuffered"
    r"|pty|K|kill-on-bad-exit|O|overcommit|no-container-mount-home|container-mount-home"
    r"|container-writable|container-remap-root|no-container-entrypoint)"
)
_PAIRS = {"-mca", "--mca", "-gmca", "--gmca", "--prtemca", "--pmixmca", "-genv", "-env"}


def _launcher_at(command: Sequence[str], pattern: re.Pattern[str]) -> int | None:
    """Where the launcher stands, which may be behind `env`, `time` or the like."""
    names = (os.path.basename(word) for word in command)
    return next((index for index, name in enumerate(names) if pattern.fullmatch(name)), None)


def _options(command: Sequence[str], start: int) -> Iterator[tuple[str, list[str]]]:
    """A launcher's own options, up to the program that it starts."""
    index = start + 1
    while index < len(command) and command[index].startswith("-"):
        option, equals, value = command[index].partition("=")
        if re.fullmatch(r"-[Nn]\d+", option):
            option, equals, value = option[:2], "=", option[2:]
        count = 0 if equals or _FLAGS.fullmatch(option) else 2 if option in _PAIRS else 1
        values = list(command[index + 1 : index + 1 + count])
        if count == 1 and values and values[0].startswith("-"):
            values = []
        yield option, [value] if equals else values
        index += 1 + len(values)


def find_open_mpi_launcher(command: Sequence[str], site: Mapping[str, str]) -> str | None:
    """The path of the command's `mpiexec`, unless it is MPICH's or there is none."""
    index = _launcher_at(command, _MPIEXEC)
    found = None if index is None else shutil.which(command[index], path=site.get("PATH"))
    if found is None:
        return None
    real = Path(found).resolve()
    is_open_mpi = "hydra" not in real.name and (real.parent / "ompi_info").exists()
    return found if is_open_mpi else None


def settings_in(command: Sequence[str]) -> dict[str, str]:
    """Variables that the command itself sets, by `NAME=value`, `-x`, `-genv` or `--mca`."""
    found = {}
    for index, word in enumerate(command):
        pair = command[index + 1 : index + 3]
        if word.lstrip("-") in ("mca", "gmca") and word in _PAIRS and len(pair) == 2:
            found[f"OMPI_MCA_{pair[0]}"] = pair[1]
        elif word in ("-genv", "-env") and len(pair) == 2:
            found[pair[0]] = pair[1]
        elif match := re.fullmatch(r"((?:OMPI|NCCL|UCX|MPIR)_\w+)=(.*)", word, re.DOTALL):
            found[match[1]] = match[2]
    return found


def nodes_of(command: Sequence[str], site: Mapping[str, str]) -> int | None:
    """How many nodes the job will span, or None where neither command nor scheduler says."""
    allocated = _count(site.get("SLURM_STEP_NUM_NODES") or site.get("SLURM_JOB_NUM_NODES"))
    if (index := _launcher_at(command, re.compile("srun"))) is not None:
        options = {option: values[0] for option, values in _options(command, index) if values}
        tasks = _count(options.get("-n") or options.get("--ntasks"))
        asked = _count(options.get("-N") or options.get("--nodes"))
        return asked or (min(allocated, tasks) if allocated and tasks else allocated)
    if (index := _launcher_at(command, _MPIEXEC)) is None:
        return allocated
    options = {option: values[0] for option, values in _options(command, index) if values}
    slots = _slots_by_host(options)
    if not slots:
        under_scheduler = any(
            name in site for name in ("PBS_NODEFILE", "LSB_HOSTS", "PE_HOSTFILE")
        )
        if not allocated:
            return None if under_scheduler else 1
        slots = [_count(site.get("SLURM_TASKS_PER_NODE", "").split("(")[0])] * allocated
    return _nodes_filled(slots, options)


def _slots_by_host(options: Mapping[str, str]) -> list[int | None]:
    slots: dict[str, int | None] = {}
    for option, value in options.items():
        if option in _HOST_LISTS:
            for host, _, count in (entry.partition(":") for entry in value.split(",")):
                slots[host] = (slots.get(host) or 0) + (_count(count) or 1)
        elif option in _HOST_FILES:
            try:
                slots |= read_hostfile(Path(value))
            except InputError:
                return [None, None]  # The launcher will have its own words for this.
    return list(slots.values())


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Hosts and their slots, from lines of `host`, `host:4` or `host slots=4`."""
    slots: dict[str, int | None] = {}
    for line in read_text(path, "host file", 2**22).splitlines():
        if match := re.match(r"\s*([^\s:#]+)(?::(\d+)|[^#]*?\bslots=(\d+))?", line):
            count = _count(match[2] or match[3])
            slots[match[1]] = (slots[match[1]] or 1) + (count or 1) if match[1] in slots else count
    return slots


def _nodes_filled(slots: Sequence[int | None], options: Mapping[str, str]) -> int | None:
    ranks = next((_count(options[option]) for option in _RANK_COUNTS if option in options), None)
    mapping = options.get("--map-by") or options.get("-map-by") or ""
    per_node = re.match(r"ppr:(\d+):node", mapping)
    stated = options.get("-N") or options.get("--npernode") or options.get("-ppn")
    if count := _count(per_node[1] if per_node else stated):
        slots = [count] * len(slots)
    if ranks is None or len(slots) == 1:
        return len(slots)
    if mapping.startswith("node"):
        return min(ranks, len(slots))
    for used, count in enumerate(slots, start=1):
        if count is None:
            return None
        ranks -= count
        if ranks <= 0:
            return used
    return len(slots)


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def forwarding(command: Sequence[str], names: Sequence[str], site: Mapping[str, str]) -> list[str]:
    """The command with whatever options its launcher needs to pass these variables on."""
    words = list(command)
    if names and (index := _launcher_at(words, re.compile("srun"))) is not None:
        return _forward_with_srun(words, index, names, site)
    if (index := _launcher_at(words, _MPIEXEC)) is None or not find_open_mpi_launcher(words, site):
        return words
    # Open MPI passes on its own variables unasked. MPICH's launcher passes on everything.
    needed = [name for name in names if not name.startswith("OMPI_")]
    listed = (dict(site) | settings_in(words)).get("OMPI_MCA_mca_base_env_list")
    if needed and listed is not None:
        # Open MPI refuses -x beside this list, so the list has to grow.
        longer = ";".join([listed, *needed])
        if "mca_base_env_list" in words:
            words[words.index("mca_base_env_list") + 1] = longer
        else:
            words[index + 1 : index + 1] = ["--mca", "mca_base_env_list", longer]
        return words
    # -x holds for one program only, and ":" starts the next.
    extra = [word for name in needed for word in ("-x", name)]
    for start in reversed([i for i, word in enumerate(words) if i == index or word == ":"]):
        if start == index or (start > index and words[start + 1 : start + 2] in (["-n"], ["-np"])):
            words[start + 1 : start + 1] = extra
    return words


def _forward_with_srun(
    words: list[str], index: int, names: Sequence[str], site: Mapping[str, str]
) -> list[str]:
    options = {option: values[0] for option, values in _options(words, index) if values}
    wanted = {}
    exported = options.get("--export", site.get("SLURM_EXPORT_ENV", "ALL"))
    if "ALL" not in exported.upper().split(","):
        wanted["--export"] = [] if exported.upper() == "NONE" else [exported]
    if "--container-image" in options or "--container-name" in options:
        # Under pyxis the image's own variables win unless they are named here.
        wanted["--container-env"] = options.get("--container-env", "").split()
    for option, kept in wanted.items():
        value = ",".join([*kept, *names])
        at = next(
            (i for i, w in enumerate(words) if i > index and w.split("=")[0] == option), None
        )
        if at is None or option not in options:
            words.insert(index + 1, f"{option}={value}")
        else:
            words[at : at + (1 if "=" in words[at] else 2)] = [f"{option}={value}"]
    return words
