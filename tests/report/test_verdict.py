import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from autotune.core.system import CAVEATS
from autotune.evidence.cell_results import Outcome
from autotune.report.verdict import verdict
from tests.report.summaries import faster, gain, result, summary


def with_profile(run, **changes):
    return replace(run, profile=replace(run.profile, **changes))


def test_gains_are_averaged_over_their_cells_and_over_all():
    found = verdict(summary(faster(64, 2), faster(256, 8), result(1024), result(4096)))
    assert found.headline == "4.00x faster on average in 2 of 4 cells, 2.00x overall"
    assert "8.00x (7.68 to 8.40), for allreduce of 256 B" in found.facts["How much"]
    assert "all 4 measured cells is 2.00x" in found.facts["How much"]


def test_a_gain_in_every_cell_has_one_mean():
    found = verdict(summary(faster(64, 2), faster(256, 8)))
    assert found.headline == "4.00x faster on average in 2 of 2 cells"


def test_a_mean_does_not_speak_for_unmeasured_cells():
    found = verdict(summary(faster(64, 4), result(256), result(1024, Outcome.NOT_MEASURED)))
    assert found.headline == "4.00x faster in 1 of 3 cells, 2.00x over the 2 measured"


def test_what_was_not_searched_is_named():
    gaps = {"untried_knobs": ("A", "B"), "only_knobs": ("algorithm", "A", "B")}
    cells = result(64), result(1024, Outcome.NOT_MEASURED), result(4096, Outcome.NOT_MEASURED)
    found = verdict(summary(*cells, candidates=40, candidates_tried=10, **gaps))

    assert found.facts["Not searched"] == (
        "allreduce (2 cells), at 1 KiB to 4 KiB; 30 of 40 candidates; A and B; "
        "any knob but algorithm, A, B."
    )
    whole = verdict(summary(result(), candidates=4, candidates_tried=4))
    assert "Not searched" not in whole.facts


def test_no_gain_is_a_normal_result_with_nothing_to_run():
    found = verdict(summary(result()))
    assert found.headline == "The default is already best of what was searched"
    assert found.command is None


@pytest.mark.parametrize("outcomes", [[], [Outcome.NOT_MEASURED], [Outcome.FAILED]])
def test_the_default_is_not_called_best_without_a_measurement(outcomes):
    run = summary(*(result(outcome=outcome) for outcome in outcomes))
    assert verdict(run).headline == "No cell was measured"


def test_launch_settings_alone_are_a_gain():
    run = summary(result(64, Outcome.UNAFFECTED, gain=gain(1.21)), result(256, Outcome.UNAFFECTED))
    found = verdict(with_profile(run, env={"UCX_TLS": "sm"}, env_gain=gain(1.2)))
    assert found.headline == "1.20x faster where launch knobs matter, 1.10x overall"
    assert "UCX_TLS=sm" in found.facts["Launch knobs"]
    assert found.command


@pytest.mark.parametrize(("backend", "launcher"), [("openmpi", "mpiexec"), ("nccl", "torchrun")])
def test_the_command_survives_a_shell(backend, launcher):
    path = "my runs/it's $HOME.json"
    found = verdict(with_profile(summary(faster(), backend=backend), path=Path(path)))
    assert shlex.split(found.command) == ["autotune", "run", path, "--", launcher, "..."]


def test_a_replay_says_that_its_cost_is_simulated():
    found = verdict(summary(faster(), labels=("replayed",)))
    assert found.caveats == {"replayed": CAVEATS["replayed"]}
    assert "simulated" in found.facts["Cost"]


@pytest.mark.parametrize(("labels", "hours"), [((), "0.042"), (("loopback",), "0.011")])
def test_the_cost_is_in_node_hours_even_where_the_profile_has_none(labels, hours):
    cell = replace(result(ranks=4).cell, nodes=4)
    run = summary(replace(result(), cell=cell), labels=labels)
    assert f"38 s of measuring, {hours} node-hours" in verdict(run).facts["Cost"]


def test_an_inconclusive_run_does_not_call_the_default_best():
    found = verdict(summary(result(), is_conclusive=False))
    assert found.headline == "No gain is confirmed yet"
    assert "Nothing tried beat" not in found.facts["How much"]


def test_noise_in_unaffected_cells_is_no_part_of_the_gain():
    found = verdict(summary(result(64, Outcome.UNAFFECTED, gain=gain(1.5)), faster(4096, 4)))
    assert "all 2 measured cells is 2.00x" in found.facts["How much"]
    assert "every measured size up to 64 B" in found.facts["Where"]


def test_a_gain_in_only_one_heap_is_qualified():
    run = summary(faster())
    rule = replace(run.profile.rules[0], gains_only_in="a fresh heap")
    found = verdict(with_profile(run, rules=(rule,)))
    assert "Faster only in a fresh heap: 1 rule." in found.facts["How sure"]
