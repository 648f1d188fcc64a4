"""Live MPICH, through mpi4py."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.backends.base import Batch, BrokenLaunchError
from autotune.backends.live import LiveBackend
from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.errors import AutotuneError, InputError, not_known
from autotune.core.measurement import Measurement, Status
from autotune.core.space import Algorithm
from autotune.launchers.base import Job, local_cores
from autotune.libraries.mpich.algorithms import SELECTIONS
from autotune.libraries.mpich.installed import LIBRARY_VARIABLE, read_built_in
from autotune.libraries.mpich.rules import FILE_VARIABLES, can_deploy, spellings
from autotune.profile.deployment import deploy
from autotune.profile.model import Rule
from autotune.profile.targets import target_for

_INSTALL = "Load your cluster's MPICH module, or set MPI4PY_LIBMPI to its libmpi.so.12."
_ALGORITHM, _COMPOSITION = "INTRA_ALGORITHM", "COMPOSITION"
_DEVICE = "MPIR_CVAR_DEVICE_COLLECTIVES"
_THREAD_LEVEL = "MPI4PY_RC_THREAD_LEVEL"


class Mpich(LiveBackend):
    name = "mpich"
    collectives = tuple(SELECTIONS)
    other_collectives = ("gather", "scatter", "sendrecv")

    def check_space(self) -> None:
        for collective, entries in self.space.per_call.items():
            known = tuple(SELECTIONS[collective].algorithms) if collective in SELECTIONS else ()
            for entry in entries:
                if entry.algorithm not in known:
                    raise InputError(not_known(f"{collective} algorithm", entry.algorithm, known))

    def suggested_ranks(self) -> list[int]:
        cores = local_cores()
        return [2, 4] if cores <= 4 else [cores // 2, cores]

    def options(self, batch: Batch) -> dict[str, Any]:
        own = [s.variable(end) for s in SELECTIONS.values() for end in (_ALGORITHM, _COMPOSITION)]
        return {
            "files": spellings(*FILE_VARIABLES.values()),
            "choosing_variables": [*own, _DEVICE],
        }

    def setting(self, cell: Cell, config: Config) -> dict[str, Any]:
        selection, name = SELECTIONS[cell.collective], str(config["algorithm"])
        endings = selection.algorithms[name].knobs
        site = self.facts["choices"][_DEVICE][self.facts["numbers"][_DEVICE]]
        return {
            # The device would apply it only between the nodes, or not at all.
            _DEVICE: "percoll" if site == "all" else site,
            selection.variable("DEVICE_COLLECTIVE"): 0,
            selection.variable(_ALGORITHM): name,
            **{selection.variable(endings[k]): v for k, v in selection.knobs(config).items()},
        }

    def explain_failed_start(self, scale: Scale, detail: str) -> AutotuneError:
        if "cannot load MPI library" in detail:
            return InputError(f"mpi4py found no MPI library. {_INSTALL}")
        return super().explain_failed_start(scale, detail)

    def fingerprint(self) -> dict[str, str]:
        if not self.library.startswith("mpich-"):
            raise InputError(f"mpi4py loads {self.library}, which is not MPICH. {_INSTALL}")
        for name, path in self.facts["site_files"].items():
            raise InputError(
                f"this site already gives MPICH a selection tree ({path}), and it reads only "
                f"one. To tune anew, unset {name}."
            )
        path = self.launcher.site.get(LIBRARY_VARIABLE) or self.facts["path"]
        self._built_in = read_built_in(Path(path) if path else None)
        self._note_what_is_left_out()
        return {"device": self.facts["device"], "cpu": self.facts["machine"]["cpu"]}

    def features(self) -> set[str]:
        return set()

    def _note_what_is_left_out(self) -> None:
        for collective in self.spec.collectives or self.collectives:
            listed = self.space.per_call.get(collective, [])
            if listed and self._is_forced(collective):
                self.notes.append(f"The site forces an algorithm for {collective}, so it stays.")
            if lacking := [a.algorithm for a in listed if not self._is_offered(collective, a)]:
                self.notes.append(
                    f"{self.library} lacks {', '.join(lacking)} for {collective}: skipped."
                )

    def _is_forced(self, collective: str) -> bool:
        names = map(SELECTIONS[collective].variable, (_ALGORITHM, _COMPOSITION))
        return any(map(self.facts["numbers"].get, names))

    def _is_offered(self, collective: str, algorithm: Algorithm) -> bool:
        names = self.facts["choices"].get(SELECTIONS[collective].variable(_ALGORITHM), [])
        return (
            algorithm.is_in(self.library)
            and algorithm.algorithm in names
            and can_deploy(self._built_in, collective, algorithm.algorithm)
        )

    def offered(self, cell: Cell) -> list[Config]:
        return [
            config
            for algorithm in self.space.per_call.get(cell.collective, [])
            if self._is_offered(cell.collective, algorithm)
            and not self._is_forced(cell.collective)
            for config in algorithm.configs(cell, self.element_bytes)
            if _could_be_a_rule(cell, config)
        ]

    def job(self, batch: Batch, plan_path: Path) -> Job:
        job, site = super().job(replace(batch, deployed=None), plan_path), self.launcher.site
        # mpi4py asks for threads, and MPICH then drops the shared-memory collectives that most
        # programs get. A rule has to beat those.
        env = {_THREAD_LEVEL: site.get(_THREAD_LEVEL, "single"), **job.env}
        if batch.deployed:
            command = ["env", f"{LIBRARY_VARIABLE}={self._built_in.path}", self.launcher.python]
            env |= deploy(
                batch.deployed, site, nodes=batch.scale.nodes, folder=self.work, command=command
            ).env
        return replace(job, env=env)

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        return (1 + thorough) * super().cost_s(size, call_us, thorough)

    def launch_cost_s(self, scale: Scale) -> float:
        """About half of a run's batches are confirmations, which take two launches."""
        return 1.5 * super().launch_cost_s(scale)

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        """A process has one tree, so the files and the untouched default need a launch each.

        Launches differ by more than most gains. Both therefore also time the rule's algorithm
        forced, which asks no tree, and that time carries the one result over to the other.
        """
        if not batch.deployed or not any(trial.candidates for trial in batch.trials):
            yield from super().launch(batch)
            return
        with_files = self._launch_with_files(batch)
        for results in super().launch(replace(batch, deployed=None, env=_env_of(batch))):
            yield [
                _carried_over(m, with_files.get(m.cell, [])) if m.config else m for m in results
            ]

    def _launch_with_files(self, batch: Batch) -> dict[Cell, list[Measurement]]:
        left_s = batch.seconds_left()
        kept_s = left_s / 2 if math.isfinite(left_s) else 0.0
        trials = [replace(trial, control=False) for trial in batch.trials if trial.candidates]
        half = replace(batch, trials=trials, seconds_left=lambda: batch.seconds_left() - kept_s)
        try:
            return {results[0].cell: results for results in super().launch(half)}
        except BrokenLaunchError as broken:
            if broken.config is not None:  # No default ran in this launch.
                broken.config = next(t.candidates[0] for t in trials if t.cell == broken.cell)
            raise

    def _arm(self, batch: Batch, cell: Cell, config: Config, control: bool) -> dict[str, Any]:
        if batch.deployed and not config:
            for trial in batch.trials:
                if trial.cell == cell and trial.candidates:
                    return self.setting(cell, trial.candidates[0])
        return super()._arm(batch, cell, config, control)


def _env_of(batch: Batch) -> Config:
    return Config({**batch.env, **(batch.deployed.env if batch.deployed else {})})


def _carried_over(forced: Measurement, with_files: list[Measurement]) -> Measurement:
    """A rule's time through its files, at the pace of the launch that timed the default."""
    if forced.time_us is None:
        return forced
    cost_s = forced.cost_s + sum(m.cost_s for m in with_files)
    if len(with_files) == 2:
        reference, deployed = with_files
        if reference.time_us and deployed.time_us:
            pace = forced.time_us / reference.time_us
            return replace(
                deployed,
                time_us=round(deployed.time_us * pace, 3),
                p25_us=deployed.p25_us and round(deployed.p25_us * pace, 3),
                p75_us=deployed.p75_us and round(deployed.p75_us * pace, 3),
                cost_s=cost_s,
                detail=f"{deployed.time_us} us in a launch of its own, scaled by {pace:.3f}",
                raw=None,
            )
    failed = next((m for m in with_files if m.time_us is None), None)
    return Measurement(
        cell=forced.cell,
        config=forced.config,
        status=failed.status if failed else Status.UNFINISHED,
        detail=failed.detail if failed else "",
        cost_s=cost_s,
    )


def _could_be_a_rule(cell: Cell, config: Config) -> bool:
    """A user's own space may leave a precondition out, so the known ones count regardless."""
    rule = Rule(
        collective=cell.collective,
        nodes=cell.nodes,
        ranks=cell.ranks,
        min_bytes=cell.bytes,
        max_bytes=cell.bytes,
        config=config,
    )
    try:
        target_for("mpich").check(rule)
    except InputError:
        return False
    return True
