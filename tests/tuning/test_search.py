import pytest

import autotune
from autotune.core.landscape import load_landscape
from autotune.core.measurement import Phase
from autotune.runs.folder import RunFolder
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.formula import Formula, tune
from tests.support.landscapes import gain_captured, write_landscape


@pytest.mark.parametrize("crossover", [5000, 12_000, 14_500])
def test_a_rule_ends_near_the_true_crossover(tmp_path, crossover):
    def factor(cell, algorithm, env):
        return 1 if not algorithm else 0.5 if cell.bytes < crossover else 2

    (rule,) = tune(tmp_path, Formula(factor, algorithms=["small"])).rules

    # The sizes that were asked for are 4096 and 16384, and halfway between them is 8192.
    assert rule.max_bytes == pytest.approx(crossover, rel=0.16)
    assert any(size.bit_count() > 1 for size in rule.measured_bytes) or crossover < 5200


def test_the_model_beats_a_blind_search_on_a_small_budget(tmp_path):
    path = ROOT / "examples" / "h100-loopback-nccl.csv"
    model, blind = (
        gain_captured(
            autotune.tune(tmp_path / name, replay=path, report=False, budget=6, strategy=name),
            load_landscape(path),
        )
        for name in ("model", "random")
    )
    assert model > blind + 0.1


def test_an_earlier_run_guides_another_scale_but_confirms_nothing(tmp_path):
    ratios = {f"slow{n}": 1.5 for n in range(30)} | {"winner": 0.5}
    path = write_landscape(tmp_path / "l.csv", ratios, ranks=(4, 8))
    common = {"replay": path, "report": False}
    autotune.tune(tmp_path / "first", ranks=4, **common)
    warm = autotune.tune(
        tmp_path / "warm", ranks=8, budget=1.4, start_from=tmp_path / "first", **common
    )
    own = RunFolder(tmp_path / "warm").read_measurements()
    search = [m for m in own if m.phase is Phase.SEARCH and m.config]

    assert sum(len(rule.measured_bytes) for rule in warm.rules) >= 7
    assert len(search) < 31, "too few to have found the winner unaided"
    assert {m.cell.ranks for m in own} == {rule.ranks for rule in warm.rules} == {8}


def test_from_needs_a_run_folder(tmp_path):
    path = write_landscape(tmp_path / "l.csv", {"ring": 1})
    result = invoke("tune", "--replay", path, "--from", tmp_path, "--out", tmp_path / "run")
    assert_refused(result, "not a run folder")
