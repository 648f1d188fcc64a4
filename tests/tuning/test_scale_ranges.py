import pytest

import autotune
from autotune.backends.base import BrokenLaunchError
from autotune.backends.replay import Replay
from autotune.core.cell import Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError
from autotune.core.landscape import Landscape, Timing, load_landscape
from autotune.core.measurement import Status
from autotune.core.measurement_set import Measurements
from autotune.core.spec import Spec
from autotune.evidence.decision import derive_profile
from autotune.launchers.cluster import Cluster
from autotune.runs.folder import RunFolder
from autotune.tuning.job import run_tuning
from tests.support.formula import notes, stop_when
from tests.support.landscapes import chosen_ratios, gain_captured, write_formula_landscape

pytestmark = pytest.mark.heavy
SIZES = (1024, 4096, 16384)


def landscape(folder, ratios, *, nodes=range(2, 33), sizes=SIZES):
    """`ratios(nodes, size)` gives each algorithm's time over the default's."""
    times = {
        Scale(nodes=count, ranks=2 * count).cell("allreduce", size): {
            DEFAULT: Timing(time_us=100),
            **{
                Config({"algorithm": name}): Timing(time_us=100 * ratio)
                for name, ratio in ratios(count, size).items()
            },
        }
        for count in nodes
        for size in sizes
    }
    path = folder / "landscape.csv"
    path.write_text(Landscape(system="made up", library="openmpi-5.0.11", times=times).to_csv())
    return path


def tune(out, path, control=None, **settings):
    spec = Spec(**{"nodes": "2:32", "launch_cost": 30, "budget": 1200, "replay": path} | settings)
    return run_tuning(spec, Cluster(), out, control)


def chosen(profile, nodes, size=4096):
    rule = profile.lookup("allreduce", size, nodes=nodes, ranks=2 * nodes)
    return rule and rule.config["algorithm"]


def searched_nodes(out, after_launch=0):
    return {m.cell.nodes for m in RunFolder(out).read_measurements() if m.launch > after_launch}


def halved(nodes, size):
    return {"ring": 0.5}


def test_a_range_serves_every_count_in_it_and_none_beyond(tmp_path):
    profile = tune(tmp_path / "run", landscape(tmp_path, halved), nodes="3:27")
    measured = searched_nodes(tmp_path / "run")

    assert [n for n in range(1, 40) if chosen(profile, n)] == list(range(3, 28))
    assert {3, 4, 8, 16, 27} < measured and len(measured) < 18
    for nodes in range(3, 28):
        rule = profile.lookup("allreduce", 4096, nodes=nodes, ranks=2 * nodes)
        assert bool(rule.gain) is (nodes in measured) is not bool(rule.bridge)
    spots = {scale.nodes for bridge in profile.bridges for scale in bridge.checked_at}
    assert spots and not spots & measured


def test_a_list_gets_rules_at_its_own_counts_only(tmp_path):
    profile = tune(tmp_path / "run", landscape(tmp_path, halved), nodes="4,8")
    assert [n for n in range(2, 33) if chosen(profile, n)] == [4, 8]


def test_algorithms_that_suffer_at_odd_counts_are_not_bridged_onto_them(tmp_path):
    path = write_formula_landscape(tmp_path / "l.csv", range(2, 25), collectives=["allreduce"])
    profile, truth = tune(tmp_path / "run", path, nodes="2:24"), load_landscape(path)

    assert gain_captured(profile, truth) > 0.8
    assert max(chosen_ratios(profile, truth).values()) < 1.05


def test_a_spot_check_refutes_what_both_sides_support(tmp_path):
    def ratios(nodes, size):
        return {"ring": 2 if 16 < nodes < 30 and size == 4096 else 0.5}

    profile = tune(tmp_path / "run", landscape(tmp_path, ratios))

    assert not searched_nodes(tmp_path / "run") & set(range(17, 30))
    assert {chosen(profile, nodes) for nodes in range(17, 30)} == {None}
    assert {chosen(profile, nodes, 1024) for nodes in range(17, 30)} == {"ring"}


def test_no_bridge_reaches_a_count_at_which_the_algorithm_cannot_run(tmp_path):
    def ratios(nodes, size):
        return {"linear": 2} | ({} if nodes == 25 else {"ring": 0.5})

    profile = tune(tmp_path / "run", landscape(tmp_path, ratios))
    assert [chosen(profile, nodes) for nodes in (23, 25, 27)] == ["ring", None, "ring"]


def test_scales_are_added_where_the_winner_changes(tmp_path):
    def ratios(nodes, size):
        return {"ring": 0.5, "tree": 2} if nodes < 24 else {"ring": 2, "tree": 0.5}

    profile = tune(tmp_path / "run", landscape(tmp_path, ratios), budget=2400)
    found = [chosen(profile, nodes) for nodes in range(2, 33)]

    assert len(searched_nodes(tmp_path / "run") & set(range(17, 30))) >= 3
    assert "tree" not in found[:22] and "ring" not in found[22:]
    assert found.count(None) <= 3


def test_a_threshold_that_follows_the_size_per_rank_moves_with_the_scale(tmp_path):
    def ratios(nodes, size):
        return {"ring": 0.5 if size >= 256 * nodes else 1.02}

    sizes = [round(2 ** (step / 3)) for step in range(34, 42)]
    path = landscape(tmp_path, ratios, nodes=range(16, 33, 2), sizes=sizes)
    profile = tune(tmp_path / "run", path, nodes="16:32", budget=420)
    starts = [min(s for s in sizes if chosen(profile, nodes, s)) for nodes in (20, 24, 28)]

    assert not searched_nodes(tmp_path / "run") & {20, 24, 28}
    assert starts == sorted(starts) and starts[0] < starts[2]
    assert max(chosen_ratios(profile, load_landscape(path)).values()) < 1.05


def test_a_gap_whose_spot_check_cannot_start_gets_no_bridge(tmp_path):
    class Refusing(Replay):
        def launch(self, batch):
            if 8 < batch.scale.nodes < 14:
                raise BrokenLaunchError(Status.CRASHED, "no such partition")
            return super().launch(batch)

    path = landscape(tmp_path, halved)
    spec = Spec(nodes="2:16", launch_cost=30, budget=1200, replay=path)
    profile = run_tuning(spec, Cluster(), tmp_path / "run", backend=Refusing(spec, path))

    assert [n for n in range(2, 17) if not chosen(profile, n)] == list(range(9, 14))
    assert "no such partition" in notes(tmp_path / "run")


def test_a_wider_range_from_an_earlier_run_measures_only_what_is_new(tmp_path):
    path, first, second = landscape(tmp_path, halved), tmp_path / "first", tmp_path / "second"
    narrow = tune(first, path, nodes="2:12")
    wide = tune(second, path, start_from=first)
    new = [m for m in RunFolder(second).read_journal() if m.launch > narrow.cost.launches]

    assert [n for n in range(1, 40) if chosen(wide, n)] == list(range(2, 33))
    assert min(m.cell.nodes for m in new) > 12
    assert wide.cost.launches == len({m.launch for m in new})


def test_an_earlier_run_with_other_settings_only_guides(tmp_path):
    path, first, second = landscape(tmp_path, halved), tmp_path / "first", tmp_path / "second"
    tune(first, path, nodes="2:4", margin="10%")
    tune(second, path, nodes="2:8", start_from=first)

    assert 'its "margin" differs' in notes(second)
    assert not RunFolder(second).read_record().inherited.scales


@pytest.mark.parametrize("spent_s", [50, 200, 380, 480])
def test_a_stopped_range_goes_on_to_the_same_coverage(tmp_path, spent_s):
    path, out = landscape(tmp_path, halved, nodes=range(2, 13)), tmp_path / "run"
    tune(out, path, stop_when(lambda progress: progress.spent_s > spent_s), nodes="2:12")
    assert RunFolder(out).read_record().stopped

    profile, folder = tune(out, path, nodes="2:12"), RunFolder(out)
    assert all(chosen(profile, nodes) for nodes in range(2, 13))
    assert derive_profile(folder.read_record(), Measurements(folder.read_journal())) == profile


@pytest.mark.parametrize(
    ("counts", "remedy"),
    [("8:2", "Write 2:8"), ("2:4,8", "Write 2,8 or 2:64"), ("1:99999", "Split the run")],
)
def test_a_bad_range_is_refused_with_the_remedy(tmp_path, counts, remedy):
    with pytest.raises(InputError, match=remedy):
        autotune.tune(tmp_path, nodes=counts)
