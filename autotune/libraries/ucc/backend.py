"""Live UCC, through Open MPI and mpi4py.

A process reads its TUNE variable once. So each of a cell's arms gets a launch, and all of them
also time Open MPI's own collective, as the yardstick between those launches.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from autotune.backends import yardstick
from autotune.backends.base import Batch, LaunchForecast, Trial
from autotune.backends.dispatch import Dispatcher
from autotune.backends.mpi import MpiBackend, MpiRunner
from autotune.backends.probe import Facts
from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.measurement import Measurement
from autotune.core.programs import ask
from autotune.core.space import SpaceEntry
from autotune.libraries.ucc.conf import TUNE
from autotune.libraries.ucc.installed import TURN_ON
from autotune.libraries.ucc.rules import COLLECTIVES, OVERRIDING
from autotune.profile.model import Profile, Rule
from autotune.worker.protocol import Arm

if TYPE_CHECKING:  # Importing it starts MPI.
    from autotune.libraries.ucc.worker import UccFacts

# A batch takes two or three launches to confirm, and up to nine to search.
_LAUNCHES_PER_BATCH = 4


class UccBackend(MpiBackend):
    name = "ucc"
    collectives = tuple(COLLECTIVES)
    other_collectives = ("reduce_scatter", "gather", "scatter", "sendrecv")
    algorithms: ClassVar = {name: own.algorithms for name, own in COLLECTIVES.items()}
    how_to_install = "Load an Open MPI that was built with UCC, such as HPC-X or conda-forge's."
    is_single_threaded = True

    def options(self, scale: Scale) -> dict[str, list[str]]:
        return {"collectives": list(COLLECTIVES)}

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        return 2 * super().cost_s(size, call_us, thorough)

    def forecast(self, scale: Scale) -> LaunchForecast:
        one = super().forecast(scale)
        return replace(one, launch_s=_LAUNCHES_PER_BATCH * one.launch_s)

    def runner(self, dispatcher: Dispatcher, facts: Facts) -> "UccRunner":
        own: UccFacts = facts.own
        if own["mpi"].startswith("openmpi-") and not own["served"]:
            raise InputError(
                f"UCC serves no collective of this {own['mpi']}.",
                f"If it has UCC and your jobs are to use that: {TURN_ON}. "
                "Otherwise tune with --backend openmpi.",
            )
        self.check_library(facts)
        if own["refusal"]:
            raise InputError(
                f"UCC refuses the site's own rules: {own['refusal']}.",
                f"Correct {TUNE}, in the environment or in ucc.conf.",
            )
        for name in filter(self.launcher.site.__contains__, OVERRIDING):
            raise InputError(f"{name} would beat every rule.", f"Give its value as {TUNE}.")
        return UccRunner(self, dispatcher, facts)


class UccRunner(MpiRunner):
    own: "UccFacts"

    def __init__(self, backend: UccBackend, dispatcher: Dispatcher, facts: Facts) -> None:
        program = Path(facts.own["libucc"]).parent.parent / "bin" / "ucc_info"
        said = ask([program, "-A"], limit_s=10, env=backend.launcher.site).stdout
        self._listed = said.partition("tl/ucp algorithms:")[2].partition("\n\n")[0].lower()
        super().__init__(backend, dispatcher, facts)

    def fingerprint(self) -> dict[str, str]:
        return {"mpi": self.own["mpi"], "cpu": self.facts.machine["cpu"]}

    def rank_command(self) -> list[str]:
        return ["env", f"MPI4PY_LIBMPI={self.own['libmpi']}", self.launcher.python]

    def choice(self, cell: Cell, config: Config) -> Mapping[str, Any]:
        return config

    def is_forced(self, collective: str) -> bool:
        return False

    def has_algorithm(self, collective: str, name: str) -> bool:
        # Without ucc_info, an algorithm that this version lacks is refused in its launch.
        pattern = rf"^  {COLLECTIVES[collective].name}\n(    .*\n)*?.*: +{name} :"
        return not self._listed or bool(re.search(pattern, self._listed, re.MULTILINE))

    def can_run(self, collective: str, entry: SpaceEntry) -> bool:
        return collective in self.own["served"] and super().can_run(collective, entry)

    def library_notes(self) -> Iterator[str]:
        yield from super().library_notes()
        asked = self.spec.collectives or COLLECTIVES
        if others := [c for c in asked if c in COLLECTIVES and c not in self.own["served"]]:
            yield f"Open MPI does not hand {', '.join(others)} to UCC: use --backend openmpi."

    def what_ran(self, cell: Cell, config: Config, said: Mapping[str, Any]) -> Config | None:
        return Config({**config, **said}) if said else None

    def launch_cost_s(self, scale: Scale) -> float:
        return _LAUNCHES_PER_BATCH * super().launch_cost_s(scale)

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        configs = (config for trial in batch.trials for config in trial.candidates)
        if all("reference" in config for config in configs) and not batch.deployed:
            return super().launch(batch)
        overhead_s = self.dispatcher.overhead_s(batch.scale)
        return yardstick.in_separate_launches(batch, self._launch_one_arm, overhead_s)

    def _launch_one_arm(self, batch: Batch) -> Iterator[list[Measurement]]:
        """Launch with each candidate deployed as a rule for its one size, as a job gets it."""
        choices = {(t.cell, config) for t in batch.trials for config in t.candidates}
        rules = tuple(_rule(cell, config) for cell, config in sorted(choices, key=str))
        return super().launch(
            replace(batch, deployed=batch.deployed or Profile(backend="ucc", rules=rules))
        )

    def arms(self, batch: Batch, trial: Trial) -> list[Arm]:
        arms = super().arms(batch, trial)
        return [{"kind": "forced", "choice": {}}, *arms[1:]] if batch.deployed else arms


def _rule(cell: Cell, config: Config) -> Rule:
    return Rule(
        collective=cell.collective,
        nodes=cell.nodes,
        ranks=cell.ranks,
        min_bytes=cell.bytes,
        max_bytes=cell.bytes,
        config=config,
    )


BACKEND = UccBackend
