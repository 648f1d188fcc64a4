"""Launch knobs in the collectives and sizes that were not asked for."""

import json

import pytest

from autotune.backends.base import BrokenLaunchError
from autotune.core.measurement import Phase, Status
from autotune.profile.document import load_profile
from autotune.report.html import report_page
from autotune.report.verdict import verdict
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from tests.support.cli import invoke
from tests.support.formula import Formula, notes, stop_when, tune

RAILS = {"name": "RAILS", "values": ["4"]}
COST = "Slower in 1 of 9 cells of other collectives and sizes: up to"


def costly(cell, algorithm, env):
    """RAILS halves the time of what is tuned, and doubles that of one broadcast."""
    if "RAILS" not in env:
        return 1
    if cell.collective == "allreduce":
        return 0.5 if cell.bytes >= 2**16 else 1
    return 2 if cell.bytes == 4096 else 1


def backend(factor=costly, kind=Formula, knobs=(RAILS,), **options):
    others = ["allreduce", "broadcast"]
    return kind(factor, knobs=knobs, sizes=[2**12, 2**16, 2**20], others=others, **options)


def screening(out):
    return [m for m in RunFolder(out).read_journal() if m.phase is Phase.SIDE_EFFECTS]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costly")
    tune(folder, backend())
    return folder


def test_a_cost_is_found_inside_the_budget_and_the_knob_stays(out):
    profile = load_profile(out)
    ((cell, gain),) = profile.side_effects.slower

    assert profile.env == {"RAILS": "4"}
    assert (cell.collective, cell.bytes) == ("broadcast", 4096)
    assert gain.speedup == pytest.approx(0.5, rel=0.1)
    assert screening(out)[-1].at_s <= profile.cost.measured_s + 1e-3 <= 300


def test_the_verdict_the_report_and_show_name_the_cost(out):
    summary = summarise(RunFolder(out))
    shown = invoke("show", out).stdout

    assert COST in verdict(summary).facts["Side effects"]
    assert '<section id="side_effects">' in report_page(summary)
    assert '<div class="warning"><dt>Side effects' in report_page(summary)
    assert COST in shown
    assert "slower cell" in shown


def test_the_verdict_names_which_of_several_knobs_has_the_cost(tmp_path):
    def factor(cell, algorithm, env):
        eager = 0.6 if "EAGER" in env and cell.collective == "allreduce" else 1
        return costly(cell, algorithm, env) * eager

    profile = tune(tmp_path, backend(factor, knobs=[RAILS, {"name": "EAGER", "values": ["1"]}]))
    said = verdict(summarise(RunFolder(tmp_path))).facts["Side effects"]

    assert profile.env.keys() == {"RAILS", "EAGER"} and said.startswith(COST)
    assert "Alone, RAILS=4 slows broadcast at 4 KiB" in said
    assert "Alone, EAGER=1 has a speedup of" in said
    assert profile.cost.measured_s <= 300


def test_the_screened_cells_count_in_nothing_else(out):
    folder = RunFolder(out)
    summary, asked = summarise(folder), set(folder.read_record().cells)

    assert {m.cell for m in screening(out)}.isdisjoint(asked)
    assert {result.cell for result in summary.cells} == set(folder.landscape().times) == asked
    assert "in 2 of 3 cells" in verdict(summary).headline


def test_a_lost_profile_is_rebuilt_with_the_cost(out):
    before = json.loads((out / "profile.json").read_text())
    (out / "profile.json").unlink()
    invoke("report", out)
    assert json.loads((out / "profile.json").read_text()) == before


def test_nothing_is_screened_if_no_knob_is_kept(tmp_path):
    profile = tune(tmp_path, backend(lambda cell, algorithm, env: 1.5 if env else 1))
    assert (profile.side_effects, screening(tmp_path)) == (None, [])


def test_time_is_kept_from_a_survey_that_would_use_it_all(tmp_path):
    idle = [{"name": f"IDLE{number}", "values": ["a"]} for number in range(20)]
    profile = tune(tmp_path, backend(knobs=[RAILS, *idle]), budget="90s")

    assert "no time to try" in notes(tmp_path)
    assert (profile.side_effects.screened, profile.side_effects.unscreened) == (9, 0)
    assert profile.cost.measured_s <= 90


def test_a_lack_of_time_is_said_and_a_larger_budget_makes_up_for_it(tmp_path):
    class SlowElsewhere(Formula):
        def launch(self, batch):
            self.elapsed_s += 100 if batch.trials[0].variant else 0
            return super().launch(batch)

    short = tune(tmp_path, backend(kind=SlowElsewhere), budget="2m")
    said = verdict(summarise(RunFolder(tmp_path))).facts["Side effects"]

    assert short.env
    assert said.startswith("There was no time to screen 9 cells")
    assert str(tune(tmp_path, backend()).side_effects).startswith(COST)


def test_a_finished_screening_is_not_repeated_with_a_larger_budget(tmp_path):
    first, count = tune(tmp_path, backend()).side_effects, len(screening(tmp_path))
    assert tune(tmp_path, backend(), budget="20m").side_effects == first
    assert len(screening(tmp_path)) == count


@pytest.mark.parametrize("after", [0, 25])
def test_a_stopped_screening_says_so_and_resumes(tmp_path, after):
    steps = iter(range(1000))
    control = stop_when(lambda now: now.phase == Phase.SIDE_EFFECTS and next(steps) >= after)
    stopped = tune(tmp_path, backend(), control)

    assert (stopped.side_effects.screened, stopped.side_effects.unscreened) == (0, 9)
    assert str(tune(tmp_path, backend()).side_effects).startswith(COST)
    assert len({m.launch for m in screening(tmp_path)}) <= 11


def crashing(under):
    class Crashing(Formula):
        def launch(self, batch):
            for results in super().launch(batch):
                first = results[0]
                if first.cell.collective == "broadcast" and under(first.cell, batch.env):
                    raise BrokenLaunchError(
                        Status.CRASHED, "segv", first.cell, None, first.variant
                    )
                yield results

    return Crashing


def test_a_knob_that_breaks_another_collective_gives_way_to_a_part_that_does_not(tmp_path):
    def both(cell, algorithm, env):
        return costly(cell, algorithm, env) * (0.6 if "EAGER" in env else 1)

    kind = crashing(lambda cell, env: "EAGER" in env and "RAILS" in env)
    knobs = [RAILS, {"name": "EAGER", "values": ["1"]}]
    profile = tune(tmp_path, backend(both, kind, knobs))

    assert "EAGER=1, RAILS=4 was not kept: broadcast of 16 B" in notes(tmp_path)
    assert len(profile.env) == 1
    assert profile.side_effects.screened == 9


def test_a_cell_that_fails_without_the_knob_is_not_held_against_it(tmp_path):
    profile = tune(tmp_path, backend(kind=crashing(lambda cell, env: cell.bytes == 16)))

    assert profile.env == {"RAILS": "4"}
    assert (profile.side_effects.screened, profile.side_effects.unscreened) == (8, 0)


def test_spare_time_goes_to_more_pairs_only_where_launches_are_noisy(out, tmp_path):
    noisy = tune(tmp_path, backend(launch_sigma=0.25))
    [(cell, gain)] = noisy.side_effects.slower

    assert (cell.collective, cell.bytes) == ("broadcast", 4096)
    assert gain.launches > load_profile(out).side_effects.mean.launches == 5
    assert noisy.cost.measured_s <= 300


def test_the_verdict_names_the_cost_in_each_collective(tmp_path):
    def factor(cell, algorithm, env):
        return 3 if env and cell.bytes <= 256 else costly(cell, algorithm, env)

    tune(tmp_path, backend(factor))
    said = verdict(summarise(RunFolder(tmp_path))).facts["Side effects"]
    assert "allreduce at 16 B to 256 B, up to 3.0" in said
    assert "broadcast at 16 B to 4 KiB, up to 3.0" in said
