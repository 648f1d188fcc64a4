"""The interface of the log readers, and the results that they share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from autotune.core.cell import MAX_RANKS, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError, plural
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.network import Network
from autotune.core.units import MAX_BYTES

_T = TypeVar("_T")

UNNAMED_MPI = "mpi"
"""The library of a log that does not say which MPI ran."""
SPLIT_NOTE = "its ranks were split into groups, so its scale is that of one group."


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user says about a file. Only `config` overrules what the file says itself."""

    collective: str | None = None
    ranks: int | None = None
    nodes: int | None = None
    config: Config | None = None


@dataclass(kw_only=True)
class BenchmarkRun:
    """One test in a file. One that died early has a `failure`, and maybe nothing else."""

    library: str
    """Such as `nccl-2.28.7`, or only `nccl` or `mpi` where the file says no more."""
    system: str = ""
    collective: str | None = None
    ranks: int | None = None
    hosts: tuple[str, ...] = ()
    device: str = ""
    config: Config = DEFAULT
    measurements: list[Measurement] = field(default_factory=list)
    zero_size_rows: int = 0
    failure: str = ""
    line: int = field(default=1, compare=False)
    network: Network | None = None
    unjoined: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    def add_rows(
        self,
        rows: Iterable[tuple[int, float, bool]],
        collective: str,
        scale: Scale,
        *,
        by_block: bool,
    ) -> None:
        """Add each size, time and whether its data was wrong. A size may be one rank's block."""
        for size, time_us, is_wrong in rows:
            whole = size * (scale.ranks if by_block else 1)
            if whole > MAX_BYTES:
                raise InputError(f"a size of {size} is over the limit of 8 EiB. Remove that row.")
            self.measurements.append(
                Measurement(
                    cell=scale.cell(collective, whole),
                    config=self.config,
                    status=Status.WRONG if is_wrong else Status.OK,
                    detail="validation failed" if is_wrong else "",
                    time_us=time_us,
                    n_samples=1,
                    phase=Phase.IMPORTED,
                )
            )

    def note_damaged_rows(self, lines: list[int]) -> None:
        if lines:
            rows = plural(len(lines), "damaged row")
            self.notes.append(f"left out {rows}, the first on line {lines[0]}.")


class LogReader(NamedTuple):
    name: str
    recognises: Callable[[str], object]
    read: Callable[[str, Path, Hints], Iterable[BenchmarkRun | InputError]]
    """A test that cannot be read is yielded as its error, so that the file's others are kept."""
    is_whole_file: bool = False


def each_run(
    path: Path, tests: Mapping[int, _T], to_run: Callable[[_T, Hints], BenchmarkRun], hints: Hints
) -> Iterator[BenchmarkRun | InputError]:
    """Convert a file's tests, given by their first line, and put that place into any error."""
    for line, test in tests.items():
        try:
            run = to_run(test, hints)
            run.line = line
            yield run
        except InputError as error:
            where = f", the test at line {line}" if len(tests) > 1 else ""
            yield InputError(f"{path}{where}: {error}")


def resolve_scale(ranks: int | None, nodes: int | None, hints: Hints, notes: list[str]) -> Scale:
    """Take the file's own ranks and nodes, or else the user's."""
    for noun, own, given in (("rank", ranks, hints.ranks), ("node", nodes, hints.nodes)):
        if own and given and own != given:
            notes.append(f"it shows {plural(own, noun)}, so --{noun}s {given} was not used.")
    ranks, nodes = ranks or hints.ranks, nodes or hints.nodes
    if not ranks:
        raise InputError("it does not say how many ranks ran. Give --ranks and --nodes.")
    if not nodes:
        notes.append("it does not say how many nodes ran, so 1 was taken. Give --nodes if more.")
    if not (nodes or 1) <= ranks <= MAX_RANKS:
        raise InputError(
            f"{plural(ranks, 'rank')} cannot run on {plural(nodes or 1, 'node')}. "
            "Give --ranks as the total over all nodes."
        )
    return Scale(nodes=nodes or 1, ranks=ranks)
