"""Inside examples/four_rails/network.sh: measure with han on, with it off, and through rules."""

import json
import sys
from pathlib import Path

from autotune.backends.base import Trial
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.profile.model import Profile, Rule
from tests.support.launching import measure, started
from tests.support.mpi import COUNTED_CLOCK

HAN_OFF = Config({"OMPI_MCA_coll_han_priority": -1})
# Each of its segments is a message, and the clock counts messages.
SLOW, SIZE = Config({"algorithm": "pipeline", "segment_bytes": 16}), 2**10
cluster = {"launcher": "mpiexec", "hosts": ["10.77.0.1", "10.77.0.2"], "ranks_per_node": 2}
cluster["env"] = {"LD_PRELOAD": sys.argv[2], **COUNTED_CLOCK}
place = {"nodes": 2, "ranks": 4}
broadcast = Trial(cell=Cell(collective="broadcast", bytes=SIZE, **place), candidates=(SLOW,))
rule = Rule(collective="broadcast", min_bytes=0, max_bytes=SIZE, config=SLOW, **place)
profile = Profile(backend="openmpi", rules=(rule,))


def rows(runner, trials, **options):
    found = measure(runner, trials, **options)
    return [[m.cell.collective, bool(m.config), m.status, m.time_us] for m in found]


with started(Path(sys.argv[1]), cluster, backend="openmpi", nodes=[2]) as runner:
    cells = [Cell(collective=name, bytes=64, **place) for name in runner.backend.collectives]
    each = [Trial(cell=cell, candidates=(runner.candidates(cell)[0],)) for cell in cells]
    found = {
        "advice": [
            runner.advice(*case)
            for case in ((DEFAULT, ()), (DEFAULT, HAN_OFF), (HAN_OFF, HAN_OFF))
        ],
        "knobs": [knob.name for knob in runner.launch_knobs()],
        "on": rows(runner, each),
        "on, deployed": rows(runner, [broadcast], deployed=profile),
        "off": rows(runner, [*each, broadcast], env=HAN_OFF),
        "off, deployed": rows(runner, [broadcast], env=HAN_OFF, deployed=profile),
    }
print(json.dumps(found))
