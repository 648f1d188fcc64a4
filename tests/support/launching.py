"""Launch batches on a live backend, without a run around them."""

import math

from autotune.backends.base import Batch
from autotune.backends.registry import backend_for
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster


def started(work, cluster, **settings):
    """A context that gives the runner. The budget is ample, since it sets the time limits."""
    return backend_for(Spec(**{"budget": "1h"} | settings), Cluster(**cluster), work).start()


def measure(runner, trials, **options):
    batch = Batch(
        scale=trials[0].cell.scale, trials=trials, seconds_left=lambda: math.inf, **options
    )
    return [measurement for results in runner.launch(batch) for measurement in results]
