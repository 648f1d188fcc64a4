"""Live MPICH, through mpi4py."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from autotune.backends.base import Batch, BrokenLaunchError, Trial
from autotune.backends.dispatch import Dispatcher
from autotune.backends.mpi import MpiBackend, MpiRunner
from autotune.backends.probe import Facts
from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.measurement import CallVariant, Measurement, Status
from autotune.core.programs import ask
from autotune.core.spec import Spec
from autotune.launchers.base import Job, Launcher
from autotune.libraries.mpich.algorithms import SELECTIONS
from autotune.libraries.mpich.installed import LIBRARY_VARIABLE, read_built_in
from autotune.libraries.mpich.rules import FILE_VARIABLES, can_deploy, spellings
from autotune.worker.protocol import Arm

if TYPE_CHECKING:  # Importing it starts MPI.
    from autotune.libraries.mpich.worker import MpichFacts, MpichOptions

_ALGORITHM, _COMPOSITION = "INTRA_ALGORITHM", "COMPOSITION"
_DEVICE = "MPIR_CVAR_DEVICE_COLLECTIVES"
_THREAD_LEVEL = "MPI4PY_RC_THREAD_LEVEL"
_VENDOR = (
    "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI as m; print(m.get_vendor())"
)


class MpichBackend(MpiBackend):
    name = "mpich"
    collectives = tuple(SELECTIONS)
    other_collectives = ("gather", "scatter", "sendrecv")
    # An in-place alltoall keeps the built-in choice.
    in_place_collectives = tuple(c for c in MpiBackend.in_place_collectives if c != "alltoall")
    algorithms: ClassVar = {name: selection.algorithms for name, selection in SELECTIONS.items()}
    how_to_install = "Load your cluster's MPICH module, or set MPI4PY_LIBMPI to its libmpi.so.12."

    @classmethod
    def is_detected(cls, spec: Spec, launcher: Launcher) -> bool:
        command = [launcher.python, "-c", _VENDOR]
        return "'MPICH'" in ask(command, limit_s=30, env=launcher.site).stdout

    def options(self, scale: Scale) -> "MpichOptions":
        own = [s.variable(end) for s in SELECTIONS.values() for end in (_ALGORITHM, _COMPOSITION)]
        files = spellings(*FILE_VARIABLES.values())
        return {"file_variables": files, "choosing_variables": [*own, _DEVICE]}

    def job(self, scale: Scale, env: Mapping[str, str], *, is_probe: bool = False) -> Job:
        # mpi4py asks for threads, and MPICH then drops the shared-memory collectives that most
        # programs get. A rule has to beat those.
        level = self.launcher.site.get(_THREAD_LEVEL, "single")
        return super().job(scale, {_THREAD_LEVEL: level, **env})

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        return (2 if thorough else 1) * super().cost_s(size, call_us, thorough)

    def runner(self, dispatcher: Dispatcher, facts: Facts) -> "MpichRunner":
        self.check_library(facts)
        return MpichRunner(self, dispatcher, facts)


class MpichRunner(MpiRunner):
    own: "MpichFacts"

    def __init__(self, backend: MpichBackend, dispatcher: Dispatcher, facts: Facts) -> None:
        own: MpichFacts = facts.own
        for name, tree in own["site_files"].items():
            raise InputError(
                f"this site already gives MPICH a selection tree ({tree}), and it reads only "
                f"one. To tune anew, unset {name}."
            )
        path = backend.launcher.site.get(LIBRARY_VARIABLE) or own["path"]
        self._built_in = read_built_in(Path(path) if path else None)
        super().__init__(backend, dispatcher, facts)

    def fingerprint(self) -> dict[str, str]:
        return {"device": self.own["device"], "cpu": self.facts.machine["cpu"]}

    def rank_command(self) -> list[str]:
        return ["env", f"{LIBRARY_VARIABLE}={self._built_in.path}", self.launcher.python]

    def choice(self, cell: Cell, config: Config) -> dict[str, int | str]:
        selection, name = SELECTIONS[cell.collective], str(config["algorithm"])
        endings = selection.algorithms[name].knobs
        site = self.own["choices"][_DEVICE][self.own["numbers"][_DEVICE]]
        return {
            # The device would apply it only between the nodes, or not at all.
            _DEVICE: "percoll" if site == "all" else site,
            selection.variable("DEVICE_COLLECTIVE"): 0,
            selection.variable(_ALGORITHM): name,
            **{selection.variable(endings[k]): v for k, v in selection.knobs(config).items()},
        }

    def is_forced(self, collective: str) -> bool:
        names = map(SELECTIONS[collective].variable, (_ALGORITHM, _COMPOSITION))
        return any(map(self.own["numbers"].get, names))

    def has_algorithm(self, collective: str, name: str) -> bool:
        names = self.own["choices"].get(SELECTIONS[collective].variable(_ALGORITHM), [])
        return name in names and can_deploy(self._built_in, collective, name)

    def launch_cost_s(self, scale: Scale) -> float:
        # About half of a run's batches are confirmations, which take two launches.
        return 1.5 * super().launch_cost_s(scale)

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        """Launch once, or twice to confirm: a process has one tree, ours or the default's.

        Launches differ by more than most gains. Both therefore also time the rule's algorithm
        forced, which asks no tree, and the ratio of those times rescales the rule's.
        """
        if not batch.deployed or not any(trial.candidates for trial in batch.trials):
            yield from super().launch(batch)
            return
        with_files = self._launch_with_files(batch)
        env = Config({**batch.env, **batch.deployed.env})
        for results in super().launch(replace(batch, deployed=None, env=env)):
            carried = with_files.get((results[0].cell, results[0].variant), [])
            yield [_rescaled(m, carried) if m.config else m for m in results]

    def _launch_with_files(
        self, batch: Batch
    ) -> dict[tuple[Cell, CallVariant], list[Measurement]]:
        left_s = batch.seconds_left()
        kept_s = left_s / 2 if math.isfinite(left_s) else 0.0
        trials = [replace(trial, control=False) for trial in batch.trials if trial.candidates]
        half = replace(batch, trials=trials, seconds_left=lambda: batch.seconds_left() - kept_s)
        try:
            return {(found[0].cell, found[0].variant): found for found in super().launch(half)}
        except BrokenLaunchError as broken:
            if broken.config is not None:  # No default ran in this launch.
                broken.config = next(
                    t.candidates[0] for t in trials if t.key == (broken.cell, broken.variant)
                )
            raise

    def arms(self, batch: Batch, trial: Trial) -> list[Arm]:
        arms = super().arms(batch, trial)
        if batch.deployed and trial.candidates:
            arms[0] = {"kind": "forced", "choice": self.choice(trial.cell, trial.candidates[0])}
        return arms


def _rescaled(forced: Measurement, with_files: list[Measurement]) -> Measurement:
    """Scale a rule's time through its files to the launch that timed the default."""
    if forced.time_us is None:
        return forced
    cost_s = forced.cost_s + sum(m.cost_s for m in with_files)
    if len(with_files) == 2:
        reference, deployed = with_files
        if reference.time_us and deployed.time_us:
            factor = forced.time_us / reference.time_us
            return replace(
                deployed,
                time_us=round(deployed.time_us * factor, 3),
                p25_us=deployed.p25_us and round(deployed.p25_us * factor, 3),
                p75_us=deployed.p75_us and round(deployed.p75_us * factor, 3),
                cost_s=cost_s,
                detail=f"{deployed.time_us} us in a launch of its own, scaled by {factor:.3f}",
                raw=None,
            )
    failed = next((m for m in with_files if m.time_us is None), None)
    return Measurement(
        cell=forced.cell,
        config=forced.config,
        variant=forced.variant,
        status=failed.status if failed else Status.UNFINISHED,
        detail=failed.detail if failed else "",
        cost_s=cost_s,
    )


BACKEND = MpichBackend
