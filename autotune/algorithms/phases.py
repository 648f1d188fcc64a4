"""Where a reference algorithm's time goes, and how the library's own version compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement
from autotune.runs.folder import Attachment

PARTS = ("communication", "reduction", "data movement")
# Beyond this share of the reference's time, Python is what a comparison would measure.
_TOLERABLE_OVERHEAD = 0.1
_CLEAR_DIFFERENCE = 1.25
# Tagged and untagged calls do the same work, so a larger gap between them is noise.
_TOLERABLE_MISMATCH = 0.2
# What the libraries call an algorithm, where that is not our name for it.
_LIBRARY_NAMES = {
    ("allreduce", "rabenseifner"): ("reduce_scatter_allgather",),
    ("allgather", "butterfly"): ("recursive_doubling",),
    ("reduce_scatter", "butterfly"): ("recursive_halving",),
    ("broadcast", "binomial_doubling"): ("binomial",),
    ("broadcast", "binomial_halving"): ("binomial",),
}


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    cell: Cell
    algorithm: str
    untagged_us: float
    parts_us: dict[str, float]
    regions_us: dict[str, float]
    """By path, such as `allgather/round 2/communication`."""
    default_us: float
    library_algorithm: str | None
    library_us: float | None
    overhead_us: float
    """What Python adds: the reference's excess over the library at the smallest size."""

    @property
    def is_comparable(self) -> bool:
        return self.overhead_us <= _TOLERABLE_OVERHEAD * self.untagged_us

    @property
    def verdict(self) -> str:
        if not self.is_comparable:
            return "Python dominates"
        if abs(sum(self.parts_us.values()) / self.untagged_us - 1) > _TOLERABLE_MISMATCH:
            return "too noisy to tell"
        if self.library_us and self.library_us > _CLEAR_DIFFERENCE * self.untagged_us:
            return "poor implementation"
        best_us = min(self.untagged_us, self.library_us or self.untagged_us)
        if best_us > _CLEAR_DIFFERENCE * self.default_us:
            return "poor algorithm here"
        return "beats the default" if _CLEAR_DIFFERENCE * best_us < self.default_us else "on a par"

    def regions_in_order(self) -> list[tuple[str, float]]:
        """Each region before those inside it. They are stored in the order that they ended."""
        ended = {path: number for number, path in enumerate(self.regions_us)}

        def place(path: str) -> list[int]:
            names = path.split("/")
            return [ended["/".join(names[: depth + 1])] for depth in range(len(names))]

        return [(path, self.regions_us[path]) for path in sorted(self.regions_us, key=place)]


PHASES = Attachment("phases.json", TypeAdapter(list[Breakdown]), lambda b: (b.cell, b.algorithm))


def reference(algorithm: str, *, tagged: bool = False) -> Config:
    return Config({"reference": algorithm, **({"tagged": 1} if tagged else {})})


def library_twin(cell: Cell, algorithm: str, offered: Sequence[Config]) -> Config | None:
    """The library's simplest configuration of the same algorithm, if it can run in this cell."""
    for name in (algorithm, *_LIBRARY_NAMES.get((cell.collective, algorithm), ())):
        for config in offered:
            if config in ({"algorithm": name}, {"algorithm": name, "protocol": "simple"}):
                return config
    return None


def breakdowns(
    trials: Sequence[Sequence[Measurement]],
    algorithms: Sequence[str],
    twins: Mapping[tuple[Cell, str], Config | None],
) -> list[Breakdown]:
    """Split up one scale's times. The first trial is so small that it shows only overhead."""
    found = []
    for algorithm in algorithms:
        overhead_us = None
        for trial in trials:
            cell, times_us = trial[0].cell, {m.config: m.time_us for m in trial if m.time_us}
            raw = next(
                (m.raw for m in trial if m.config == reference(algorithm, tagged=True)), None
            )
            if not raw or DEFAULT not in times_us or reference(algorithm) not in times_us:
                continue
            twin, untagged_us = twins[cell, algorithm], times_us[reference(algorithm)]
            library_us = times_us.get(twin) if twin else None
            if overhead_us is None:
                overhead_us = max(untagged_us - (library_us or times_us[DEFAULT]), 0.0)
            regions_us = {path: time_us for path, time_us in raw["regions_us"].items() if path}
            found.append(
                Breakdown(
                    cell=cell,
                    algorithm=algorithm,
                    untagged_us=untagged_us,
                    parts_us={
                        part: sum(t for path, t in regions_us.items() if path.endswith(f"/{part}"))
                        for part in PARTS
                    },
                    regions_us=regions_us,
                    default_us=times_us[DEFAULT],
                    library_algorithm=twin.label() if twin and library_us else None,
                    library_us=library_us,
                    overhead_us=overhead_us,
                )
            )
    return found
