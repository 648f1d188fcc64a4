"""A backend whose times follow a formula, on a simulated clock, with launches that cost time."""

import math
import random

from autotune.backends.base import BrokenLaunchError, SimulatedBackend
from autotune.core.cell import Cell, nearest_cell
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Status
from autotune.core.space import LaunchKnob
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.launchers.cluster import Cluster
from autotune.runs.folder import RunFolder
from autotune.runs.session import Control
from autotune.tuning.job import run_tuning

LAUNCH_S = 2.0


class Formula(SimulatedBackend):
    """`factor(cell, algorithm, env)` scales a cell's time. None means that it is unavailable."""

    def __init__(
        self, factor, *, algorithms=(), knobs=(), launch_sigma=0.02, sizes=None, others=()
    ):
        self._others = others
        self._factor, self._algorithms, self._sigma = factor, algorithms, launch_sigma
        self._knobs = [LaunchKnob(**knob) for knob in knobs]
        self._sizes = sizes or [4**power for power in range(4, 12)]
        self.system = System(name="formula", backend="other", fingerprint={"library": "formula"})

    def weights(self):
        place = {"collective": "allreduce", "nodes": 2, "ranks": 4}
        return {Cell(**place, bytes=size): 1.0 for size in self._sizes}

    def candidates(self, cell):
        return [Config({"algorithm": name}) for name in self._algorithms]

    def launch_knobs(self):
        return self._knobs

    def coarse_grid(self, scale):
        sizes = [16**power for power in range(1, 7)]
        return [nearest_cell(name, scale, size, 4) for name in self._others for size in sizes]

    def resize(self, cell, size):
        return nearest_cell(cell.collective, cell.scale, size, 16)

    def cost_s(self, size, call_us, thorough):
        return 0.02

    def launch_cost_s(self, scale):
        return LAUNCH_S

    def launch(self, batch):
        self.elapsed_s += LAUNCH_S
        if batch.env.get("BREAKS"):
            raise BrokenLaunchError(Status.CRASHED, "no such transport")
        rng = random.Random(batch.seed)
        luck = rng.gauss(0, self._sigma)
        for trial in batch.trials:
            if batch.seconds_left() <= 0:
                return
            self.elapsed_s += 0.02 * len(trial.arms())
            yield [
                self._time(trial, *arm, batch.env, luck + rng.gauss(0, 0.01))
                for arm in trial.arms()
            ]

    def _time(self, trial, config, control, env, noise):
        cell = trial.cell
        result = Measurement(
            cell=cell, config=config, variant=trial.variant, control=control, cost_s=0.02
        )
        if (factor := self._factor(cell, config.get("algorithm"), env)) is None:
            result.status = Status.UNAVAILABLE
        else:
            result.time_us = (10 + cell.bytes / 1000) * factor * math.exp(noise)
        return result


def tune(out, backend, control=None, **settings):
    spec = Spec(**{"budget": "5m", **settings})
    return run_tuning(spec, Cluster(), out, control, backend=backend)


def stop_when(condition):
    """A control that asks for a stop once some progress meets the condition."""

    def watch(progress):
        if condition(progress):
            control.stop_reason = "SIGINT"

    control = Control(on_progress=watch)
    return control


def notes(out):
    return " ".join(note.text for note in RunFolder(out).read_record().notes)
