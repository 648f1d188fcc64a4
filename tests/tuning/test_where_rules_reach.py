"""A rule must not lose with the calls and sizes that the search never timed."""

from dataclasses import replace

import pytest

from autotune.core.measurement import CallVariant, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.decision import derive_profile
from autotune.profile.model import WARM_HEAP
from autotune.runs.folder import RunFolder
from tests.support.formula import Formula, notes, stop_when, tune

SIZES = [1024, 4096, 16384, 65536]
VARIANTS = [CallVariant.FRESH_HEAP, CallVariant.IN_PLACE, CallVariant.OTHER_TYPE]


class Job(Formula):
    """`best` halves every time, but for `penalty(size, variant)`. `second` always gains 20%."""

    def __init__(self, penalty, algorithms=("best",)):
        times = {None: 1, "best": 0.5, "second": 0.8}
        super().__init__(lambda cell, name, env: times[name], algorithms=algorithms, sizes=SIZES)
        self._penalty = penalty

    def variants(self, cell):
        return VARIANTS

    def resize(self, cell, size):
        return None

    def probe_cell(self, cell, size):
        return replace(cell, bytes=size)

    def launch(self, batch):
        for results in super().launch(batch):
            for m in results:
                if m.variant and m.config:
                    assert any(rule.covers(m.cell) for rule in batch.deployed.rules)
                if m.config.get("algorithm") == "best":
                    m.time_us *= self._penalty(m.cell.bytes, m.variant)
            yield results


def ranges(profile):
    return [(rule.min_bytes, rule.max_bytes) for rule in profile.rules]


def test_a_sound_rule_names_the_further_sizes_that_it_was_checked_at(tmp_path):
    (rule,) = tune(tmp_path, Job(lambda size, variant: 1)).rules

    assert (rule.min_bytes, rule.max_bytes, rule.gains_only_in) == (512, 131071, None)
    assert rule.checked_bytes == (538, 1950, 7801, 31207, 124830)


@pytest.mark.parametrize("losing", VARIANTS)
def test_a_size_that_loses_under_a_variant_gets_no_rule(tmp_path, losing):
    profile = tune(tmp_path, Job(lambda *call: 3 if call == (16384, losing) else 1))
    assert ranges(profile) == [(512, 8191), (32768, 131071)]


def test_the_next_best_takes_the_place_of_a_choice_that_loses(tmp_path):
    def penalty(size, variant):
        return 3 if variant is CallVariant.FRESH_HEAP else 1

    (rule,) = tune(tmp_path, Job(penalty, ["best", "second"])).rules
    assert (rule.config["algorithm"], list(rule.measured_bytes)) == ("second", SIZES)


def test_a_rule_that_only_draws_level_in_a_fresh_heap_says_so(tmp_path):
    def penalty(size, variant):
        return 1.98 if variant is CallVariant.FRESH_HEAP else 1

    (rule,) = tune(tmp_path, Job(penalty)).rules
    assert rule.gains_only_in == WARM_HEAP


def test_a_rule_that_loses_between_its_sizes_keeps_only_those(tmp_path):
    profile = tune(tmp_path, Job(lambda size, variant: 1 if size in SIZES else 6))
    assert ranges(profile) == [(size, size) for size in SIZES]


def test_an_end_that_loses_only_in_a_fresh_heap_is_cut_back(tmp_path):
    def penalty(size, variant):
        return 3 if size > 100_000 and variant is CallVariant.FRESH_HEAP else 1

    assert ranges(tune(tmp_path, Job(penalty))) == [(512, 65536)]


def test_wrong_data_in_place_bans_the_configuration(tmp_path):
    class WrongInPlace(Job):
        def launch(self, batch):
            for results in super().launch(batch):
                if results[-1].variant is CallVariant.IN_PLACE and results[-1].cell.bytes == 1024:
                    results[-1].status, results[-1].time_us = Status.WRONG, None
                yield results

    assert not tune(tmp_path, WrongInPlace(lambda size, variant: 1)).rules


def test_a_rule_whose_checks_never_ran_does_not_ship(tmp_path):
    class NeverChecks(Job):
        def launch(self, batch):
            return super().launch(
                replace(batch, trials=[t for t in batch.trials if not t.variant])
            )

    assert not tune(tmp_path, NeverChecks(lambda size, variant: 1)).rules
    assert "4 possible gains unconfirmed" in notes(tmp_path)


def test_a_run_stopped_in_confirmation_resumes_to_the_same_cuts_and_can_be_rebuilt(tmp_path):
    def job():
        return Job(lambda size, variant: 3 if size > 100_000 else 1)

    tune(tmp_path, job(), stop_when(lambda progress: progress.phase == "confirm"))
    profile, folder = tune(tmp_path, job()), RunFolder(tmp_path)
    rebuilt = derive_profile(folder.read_record(), Measurements(folder.read_journal()))

    assert ranges(profile) == [(512, 65536)]
    assert rebuilt.rules == profile.rules
