import random
import threading
from collections import defaultdict

import pytest

from autotune.backends.base import BrokenLaunchError, Runner
from autotune.backends.replay import Replay
from autotune.core.cell import Scale
from autotune.core.errors import InputError
from autotune.core.ladder import first_scales, lines_of
from autotune.core.measurement import Status
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.runs.allocation import Allocation
from autotune.runs.folder import RunFolder
from autotune.tuning.job import run_tuning
from tests.support.formula import notes
from tests.tuning.test_scale_ranges import chosen, halved, landscape

COUNTS = (2, 4, 8, 16)


class Watched(Replay):
    """Keeps the start and the first node of each launch, by its node count."""

    def __init__(self, spec, path):
        super().__init__(spec, path)
        self.starts = defaultdict(list)

    def launch(self, batch):
        self.starts[batch.scale.nodes].append((self.elapsed_s, batch.first_node))
        return super().launch(batch)


def tune(tmp_path, kind=Watched, ratios=halved, **settings):
    path = landscape(tmp_path, ratios, nodes=COUNTS)
    spec = Spec(**{"launch_cost": 30, "budget": 1200, "replay": path} | settings)
    backend = kind(spec, path)
    return run_tuning(spec, Cluster(), tmp_path / "run", backend=backend), backend


@pytest.mark.parametrize("seed", range(20))
def test_the_launches_of_a_wave_never_share_a_node(seed):
    rng = random.Random(seed)
    allocation = Allocation(nodes=rng.randint(2, 64))
    scales = {Scale(nodes=rng.randint(1, allocation.nodes), ranks=64 + n) for n in range(12)}
    waves = allocation.waves(scales)

    assert sorted(scale for wave in waves for scale in wave) == sorted(scales)
    for wave in waves:
        firsts = allocation.first_nodes(wave, rng.randrange(100))
        used = [(firsts[s] + n) % allocation.nodes for s in wave for n in range(s.nodes)]
        assert len(used) == len(set(used))


@pytest.mark.parametrize("seed", range(20))
def test_every_scale_of_a_range_lies_between_two_first_scales_of_its_line(seed):
    rng = random.Random(seed)
    shapes = ((rng.randint(1, 9), rng.choice((2, 3, 8))) for _ in range(20))
    scales = {Scale(nodes=nodes, ranks=nodes * each) for nodes, each in shapes}
    lines = lines_of(scales)

    assert sorted(scale for line in lines for scale in line.scales) == sorted(scales)
    for line in lines:
        assert {line.scales[0], line.scales[-1]} <= first_scales(scales)
        assert len({scale.nodes == 1 for scale in line.scales}) == 1


def test_the_clock_moves_by_the_slowest_launch_of_a_wave(tmp_path):
    profile, backend = tune(tmp_path)
    firsts = {nodes: starts[0][0] for nodes, starts in backend.starts.items()}
    waves = {start for starts in backend.starts.values() for start, _ in starts}

    assert firsts[16] == 0 and firsts[2] == firsts[4] == firsts[8] == pytest.approx(30, abs=1)
    assert profile.cost.measured_s == pytest.approx(30 * len(waves), rel=0.02)
    assert profile.cost.node_hours == pytest.approx(16 * profile.cost.measured_s / 3600, abs=1e-3)


def test_one_at_a_time_charges_every_launch(tmp_path):
    profile, _ = tune(tmp_path, one_at_a_time=True)
    assert profile.cost.measured_s == pytest.approx(30 * profile.cost.launches, rel=0.02)


def test_the_repeats_of_a_scale_move_to_other_nodes(tmp_path):
    _, backend = tune(tmp_path)
    for nodes in (2, 4, 8):
        first, second = (node for _, node in backend.starts[nodes][:2])
        assert nodes <= (second - first) % 16 <= 16 - nodes


def test_a_short_budget_confirms_the_scales_that_gain_most(tmp_path):
    def ratios(nodes, size):
        return {"ring": 0.4 if nodes == 2 else 0.6 if nodes == 4 else 0.9}

    profile, _ = tune(tmp_path, ratios=ratios, one_at_a_time=True, budget=340)
    assert {2, 4} <= {nodes for nodes in COUNTS if chosen(profile, nodes)} != set(COUNTS)


def test_a_scale_that_cannot_start_leaves_the_others_alone(tmp_path):
    class Refusing(Replay):
        def launch(self, batch):
            if batch.scale.nodes == 4:
                raise BrokenLaunchError(Status.CRASHED, "no route to host")
            return super().launch(batch)

    profile, _ = tune(tmp_path, Refusing)
    assert [nodes for nodes in COUNTS if chosen(profile, nodes)] == [2, 8, 16]
    assert "could not start 8 ranks on 4 nodes: no route to host" in notes(tmp_path / "run")


def test_launches_in_threads_keep_their_own_numbers(tmp_path):
    together, waiting = threading.Barrier(3, timeout=60), {2, 4, 8}

    class Threaded(Replay):
        side_by_side = Runner.side_by_side

        def launch(self, batch):
            if batch.scale.nodes in waiting:
                waiting.remove(batch.scale.nodes)
                together.wait()
            return super().launch(batch)

    tune(tmp_path, Threaded)
    scales = defaultdict(set)
    for m in RunFolder(tmp_path / "run").read_journal():
        scales[m.launch].add(m.cell.scale)
    assert len(scales) >= 12 and all(len(own) == 1 for own in scales.values())


def test_a_launch_cost_is_refused_in_a_live_run(tmp_path):
    with pytest.raises(InputError, match="is for --replay"):
        run_tuning(Spec(launch_cost=30), Cluster(), tmp_path)
