"""Measure one cell on two nodes with the NCCL worker on gloo, and print where and what."""

import json
import math
import sys
from pathlib import Path

from autotune.backends.base import Batch, Trial
from autotune.backends.registry import backend_for
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster

cluster = Cluster(launcher=sys.argv[1])
spec = Spec(nodes=2, ranks=2, collectives="allreduce", sizes="1KiB", device="cpu")
backend = backend_for(spec, cluster, Path(sys.argv[2]))
with backend.start() as runner:
    hosts = runner.system.metadata["hosts"]
    [cell] = backend.cells()
    batch = Batch(scale=cell.scale, trials=[Trial(cell=cell)], seconds_left=lambda: math.inf)
    times = [m.time_us for results in runner.launch(batch) for m in results]
    print(json.dumps({"hosts": hosts, "times": times, "left": backend.launcher.seconds_left()}))
