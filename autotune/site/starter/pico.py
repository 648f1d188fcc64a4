"""PICO's test and environment descriptors, as a spec and a cluster file."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from autotune.core.cell import parse_collective
from autotune.core.errors import InputError
from autotune.core.library import LIBRARIES, traits_of
from autotune.core.secrets import is_secret
from autotune.core.spec import KEEP_LEVELS
from autotune.core.system import DTYPE_BYTES
from autotune.core.units import format_size, parse_size
from autotune.core.userfile import read_yaml
from autotune.site.starter.descriptor import Part
from autotune.site.starter.draft import Draft

# Each kind of descriptor, by a key that only it has.
_KINDS = {"test": "test", "library": "libraries", "partitions": "Slurm", "slurm": "general"}
_ALIASES = {"ompi": "openmpi"}
_DTYPES = {"float": "float32", "double": "float64", "int": "int32", "char": "int8"}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


def convert(paths: Sequence[Path]) -> Draft:
    """Convert one test and one environment, which PICO spreads over up to three files."""
    found, draft = _read(paths), Draft(cluster={"launcher": "local"})
    test, read = found.get("test"), list(found.values())
    embedded = test.part("environment") if test else None
    for site in filter(None, (embedded, found.get("general"))):
        _add_site(draft, site)
    tested = test.parts("libraries") if test else []
    library = _choose_library(draft, tested, found.get("libraries"))
    if library:
        if library in tested:
            read.append(library)
        _add_library(draft, library)
    if "Slurm" in found:
        draft.cluster["launcher"] = "slurm"
    if test:
        _add_test(draft, test.part("test"), library)
    if embedded and "partition" in embedded and draft.cluster["launcher"] == "slurm":
        partition = embedded.part("partition")
        add_partition(draft, partition.text("name"), partition)
    if "Slurm" in found:
        choose_partition(draft, found["Slurm"].part("partitions"))
    for part in read:
        if unused := list(part.unused()):
            draft.note(f"{part.file.name}: no counterpart for {', '.join(unused)}.")
    if draft.cluster["launcher"] == "local" and draft.spec.get("nodes", [1]) != [1]:
        draft.cluster["launcher"] = "mpiexec"
        draft.note("The test has several nodes and no Slurm: add hosts to cluster.yaml.")
    return draft


def _read(paths: Sequence[Path]) -> dict[str, Part]:
    found: dict[str, Part] = {}
    for path in dict.fromkeys(paths):
        data = read_yaml(path, "PICO descriptor")[0]
        part = Part(data if isinstance(data, dict) else {}, path)
        kind = next((kind for key, kind in _KINDS.items() if key in part), None)
        if kind is None:
            raise InputError(
                f"{path} is no PICO descriptor. Give a test's JSON file, or an environment's "
                "general, Slurm or libraries file."
            )
        if kind in found:
            raise InputError(
                f"{found[kind].file} and {path} are both {kind} descriptors. "
                "Convert one at a time, each with its own --out."
            )
        found[kind] = part
    return found


def _add_site(draft: Draft, site: Part) -> None:
    draft.cluster["launcher"] = "slurm" if site.flag("slurm") else "local"
    if name := site.text("name"):
        draft.cluster["name"] = name
    _add_modules(draft, site.text("python_module"))
    for name, value in _variables(draft, site.part("other_var")):
        if "$" in value:
            _add_line(draft, _export(name, value))
        else:
            draft.cluster.setdefault("env", {})[name] = value


def _variables(draft: Draft, part: Part) -> list[tuple[str, str]]:
    kept = []
    for name in part.names():
        value = part.text(name)
        if is_secret(name, value):
            draft.note(f"Left out {name}, which may be a secret. Export it in your shell.")
        elif re.fullmatch(_NAME, name):
            kept.append((name, value))
        else:
            draft.note(f'Left out "{name}", which is no variable name.')
    return kept


def _export(name: str, value: str) -> str:
    """A shell export that expands variables, as PICO does, and quotes everything else."""
    pieces = re.split(rf"\$({_NAME}|\{{{_NAME}\}})", value)
    words = (
        f'"${{{piece.strip("{}")}}}"' if number % 2 else shlex.quote(piece)
        for number, piece in enumerate(pieces)
        if piece
    )
    return f"export {name}={''.join(words)}"


def _add_line(draft: Draft, line: str) -> None:
    if line not in draft.cluster.setdefault("modules", []):
        draft.cluster["modules"].append(line)


def _add_modules(draft: Draft, names: str) -> None:
    for name in names.replace(",", " ").split():
        _add_line(draft, f"module load {shlex.quote(name)}")


def _backend(library: Part) -> str | None:
    name = re.sub(r"[^a-z]", "", library.text("lib_type").lower())
    name = _ALIASES.get(name, name)
    return name if name in LIBRARIES else None


def _choose_library(draft: Draft, tested: list[Part], catalogue: Part | None) -> Part | None:
    """Choose the first library that autotune knows, preferring the test's to the site's."""
    named = {library.text("name") or library.place: library for library in tested}
    if catalogue:
        installed = catalogue.part("library")
        for name in installed.names():
            named.setdefault(name, library := installed.part(name))
            if named[name] is not library:
                library.skip(*library.names())
    chosen = next((library for library in named.values() if _backend(library)), None)
    if others := [name for name, library in named.items() if library is not chosen]:
        known = ", ".join(traits_of(name).title for name in LIBRARIES)
        draft.note(f"A run tunes one of {known}. Left out: {', '.join(others)}.")
    for name in others:
        named[name].skip(*named[name].names())
    for library in [chosen] if chosen and chosen in tested else tested:
        _add_collectives(draft, library.part("algorithms"))
    return chosen


def _add_collectives(draft: Draft, algorithms: Part) -> None:
    for name in algorithms.names():
        listed = ", ".join(algorithm.text("name") for algorithm in algorithms.parts(name))
        try:
            collective = parse_collective(name)
        except InputError:
            draft.note(f"Left out the collective {name}, which autotune does not tune.")
            continue
        if collective not in draft.spec.setdefault("collectives", []):
            draft.spec["collectives"].append(collective)
        if listed:
            draft.note(f"For {collective}, the library's own algorithms replace: {listed}.")


def _add_library(draft: Draft, library: Part) -> None:
    draft.spec["backend"] = _backend(library)
    library.skip("standard", "version", "metadata")  # A run reads these from the library itself.
    loads = [library.part("load"), library.part("lib_load")]
    if draft.on_gpus:
        gpu, support = library.part("gpu"), library.part("gpu_support")
        gpu.skip("support", "metadata")
        support.skip("gpu", "gpu_support_native")
        loads += [gpu.part("load"), support.part("gpu_load")]
    else:
        library.part("gpu_support")
    for load in loads:
        load.skip("type")
        _add_modules(draft, load.text("module"))
        for name, value in _variables(draft, load.part("env_var")):
            _add_line(draft, _export(name, value))


def _add_test(draft: Draft, test: Part, library: Part | None) -> None:
    dimensions = test.part("dimensions")
    dtype = dimensions.text("dtype").lower()
    dtype = _DTYPES.get(dtype, dtype)
    elements = dimensions.counts("sizes_elements")
    sizes = dimensions.counts("sizes_bytes") or [n * DTYPE_BYTES.get(dtype, 4) for n in elements]
    if sizes:
        draft.spec["sizes"] = [_exact_size(size) for size in sizes]
    if draft.on_gpus and dtype in DTYPE_BYTES:
        draft.spec["dtype"] = dtype
    elif dtype not in ("", "float32"):
        draft.note(f"The same sizes in bytes are measured with float32 in place of {dtype}.")
    if dimensions.counts("segsizes_bytes"):
        draft.note("Segment sizes come from the search space: give your own with --space.")
    if nodes := test.counts("number_of_nodes"):
        draft.spec["nodes"] = nodes
    if (level := test.text("output_level").lower()) in KEEP_LEVELS:
        draft.spec["keep"] = level
    elif level:
        draft.note(f"No counterpart for the output level {level}: see --keep.")
    if draft.cluster["launcher"] == "slurm" and (limit := test.text("test_time")):
        draft.cluster["time_limit"] = limit
    per_node = library.part("tests").counts("gpu" if draft.on_gpus else "cpu") if library else []
    ranks = sorted({n * count for n in nodes or [1] for count in per_node} - {1})
    if ranks:
        draft.spec["ranks"], draft.cluster["ranks_per_node"] = ranks, max(per_node)
    elif per_node:
        draft.note("The test has one rank, and a collective needs two: set ranks in spec.yaml.")


def _exact_size(size: int) -> str:
    short = format_size(size).replace(" ", "")
    return (
        short if re.fullmatch(r"\d+[KMG]?i?B", short) and parse_size(short) == size else str(size)
    )


def add_partition(draft: Draft, name: str, partition: Part) -> None:
    if name:
        draft.cluster["partition"] = name
    partition.skip("is_gpu")
    if (gpus := partition.counts("gpus_per_node")) and draft.on_gpus:
        draft.cluster["gpus_per_node"] = gpus[0]
    elif (cpus := partition.counts("cpus_per_node")) and not draft.on_gpus:
        draft.cluster.setdefault("ranks_per_node", cpus[0])
    if "qos" in partition and "name" in (qos := partition.part("qos")):
        if qos.text("name") not in ("", "default"):
            draft.cluster["qos"] = qos.text("name")
    elif "qos" in partition:
        _choose_qos(draft, qos)


def choose_partition(draft: Draft, partitions: Part) -> None:
    by_name = {name: partitions.part(name) for name in partitions.names()}
    suited = sorted(by_name, key=lambda name: by_name[name].flag("is_gpu") != draft.on_gpus)
    chosen = draft.cluster.get("partition") or next(iter(suited), "")
    if others := [name for name in by_name if name != chosen]:
        draft.note(f"Chose the partition {chosen}. The others are: {', '.join(others)}.")
    for name in others:
        by_name[name].skip(*by_name[name].names())
    if chosen in by_name:
        add_partition(draft, chosen, by_name[chosen])
    draft.note("PICO's files name no Slurm account: add yours to cluster.yaml.")


def _choose_qos(draft: Draft, offers: Part) -> None:
    """Choose the first QOS that allows the test's nodes, preferring one that is a default."""
    by_name = {name: offers.part(name) for name in offers.names()}
    nodes, allowed = max(draft.spec.get("nodes", [0])), []
    for name, qos in by_name.items():
        limits = qos.part("nodes_limit")
        least, most = limits.counts("min") or [1], limits.counts("max") or [nodes]
        if not nodes or least[0] <= nodes <= most[0]:
            allowed.append(name)
    allowed.sort(key=lambda name: by_name[name].flag("required"))
    chosen = draft.cluster.get("qos") or next(iter(allowed), None)
    if chosen is None and by_name:
        draft.note(f"No quality of service allows a job of this node count ({nodes}).")
    for name, qos in by_name.items():
        if name == chosen and qos.flag("required"):
            draft.cluster["qos"] = name
        qos.skip(*(["time_limit"] if name == chosen else qos.names()))
