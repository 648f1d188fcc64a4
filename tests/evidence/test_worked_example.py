"""The worked example in docs/method.md has the numbers of the replay that the page shows."""

import math
import re
import statistics

import pytest

from autotune.core.config import DEFAULT
from autotune.core.measurement import Phase
from autotune.core.measurement_set import Measurements
from autotune.core.units import format_size
from autotune.evidence.confirmation import FAMILY_ERROR
from autotune.evidence.decision import RuleEvidence, rules_confirmed
from autotune.runs.folder import RunFolder
from tests.support.cli import ROOT, invoke


def speedups(log_ratios):
    shown = [f"{math.exp(-ratio):.2f}" for ratio in log_ratios]
    if len(shown) > 6:
        return f"{len(shown)} launches, from {min(shown)} to {max(shown)}"
    return ", ".join(shown)


@pytest.mark.heavy
def test_the_example_is_what_the_replay_gives(tmp_path):
    page = (ROOT / "docs" / "method.md").read_text()
    landscape, *options = re.search(r"--replay ([^$]*?) --out", page)[1].replace("\\", "").split()
    done = invoke("tune", "--replay", ROOT / landscape, *options, "--out", tmp_path)
    assert done.returncode == 0
    folder = RunFolder(tmp_path)
    record, measurements = folder.read_record(), Measurements(folder.read_journal())
    evidence = RuleEvidence(record, measurements).usual
    searched = measurements.comparisons(DEFAULT, Phase.SEARCH).candidates

    rows = [
        f"| {format_size(pair[0].bytes)} "
        f"| {speedups(c.log_ratio for c in searched if c[:2] == pair)} "
        f"| {speedups(ratios.values())} "
        f"| {evidence.gain([pair]).speedup:.2f} | {evidence.p_value([pair]):.2g} |"
        for pair, ratios in evidence.ratios.items()
    ]
    shown = re.findall(r"(?m)^\| \d+ [KM]iB .*", page)
    assert shown and set(shown) <= set(rows)

    pairs = {pair[0].bytes: pair for pair in evidence.ratios}
    [noise] = evidence.noise.values()
    mean = math.exp(-statistics.fmean(evidence.ratios[pairs[4096]].values()))
    tests = len(evidence.ratios) + len(record.all_cells()) - len(pairs)
    plain = evidence.gain([pairs[2**20]])
    [corrected] = (r.gain for r in rules_confirmed(record, measurements) if r.min_bytes > 2**18)
    claims = [
        f"moves by {noise.spread:.0%} between",
        f"claim {mean:.2f}x",
        f"p ≤ {FAMILY_ERROR / tests:.2g}",
        f"is {plain.low:.2f} to {plain.high:.2f}",
        f"says {corrected.low:.2f} to {corrected.high:.2f}",
    ]
    assert [claim for claim in claims if claim not in " ".join(page.split())] == []
