"""Inside examples/four_rails/network.sh: measure with han on, with it off, and through rules."""

import json
import math
import sys
from pathlib import Path

from autotune.backends.base import Batch, Trial
from autotune.backends.registry import backend_for
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.model import Profile, Rule

cluster = Cluster(launcher="mpiexec", hosts=["10.77.0.1", "10.77.0.2"], ranks_per_node=2)
backend = backend_for(Spec(backend="openmpi", nodes=[2], budget="10m"), cluster, Path(sys.argv[1]))
backend.open()
HAN_OFF = Config({"OMPI_MCA_coll_han_priority": -1})
# Thousands of segments, each a message of its own, are far slower than any default.
SLOW = Config({"algorithm": "pipeline", "segment_bytes": 16})
place = {"nodes": 2, "ranks": 4}
broadcast = Trial(cell=Cell(collective="broadcast", bytes=8192, **place), candidates=(SLOW,))
cells = [Cell(collective=name, bytes=64, **place) for name in backend.collectives]
each = [Trial(cell=cell, candidates=(backend.candidates(cell)[0],)) for cell in cells]
rule = Rule(collective="broadcast", min_bytes=0, max_bytes=8192, config=SLOW, **place)
profile = Profile(backend="openmpi", rules=(rule,))


def measure(trials, **options):
    batch = Batch(scale=rule.scale, trials=trials, seconds_left=lambda: math.inf, **options)
    return [
        [m.cell.collective, bool(m.config), m.status, m.time_us]
        for results in backend.launch(batch)
        for m in results
    ]


found = {
    "notes": backend.advice(DEFAULT),
    "knobs": [knob.name for knob in backend.launch_knobs()],
    "on": measure(each),
    "on, deployed": measure([broadcast], deployed=profile),
    "off": measure([*each, broadcast], env=HAN_OFF),
    "off, deployed": measure([broadcast], env=HAN_OFF, deployed=profile),
}
print(json.dumps(found))
