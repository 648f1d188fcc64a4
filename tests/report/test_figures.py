from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from autotune.core.bandwidth import bus_gbs
from autotune.core.system import CAVEATS
from autotune.evidence.cell_results import Outcome
from autotune.report.curves import DEFAULT, TUNED, lines
from autotune.report.figures import figures
from autotune.report.plot import linear_axis, size_axis, time_axis
from autotune.runs.record import RunKind
from tests.report import summaries


def texts(run):
    return {
        name: " ".join(ElementTree.fromstring(figure.svg).itertext())
        for name, figure in figures(run)
    }


def test_every_picture_carries_its_caveats_and_legend():
    found = texts(summaries.every_outcome())
    assert list(found) == ["heatmaps", "regimes", "curves-allreduce"]
    assert all(CAVEATS["loopback"] in text for text in found.values())
    for expected in ("allreduce", "4 ranks*", "1.25", "not measured"):
        assert expected in found["heatmaps"]
    assert "95% interval" in found["curves-allreduce"]


def test_pictures_mark_what_was_not_measured_and_confirmed():
    run = summaries.summary(summaries.faster(64), summaries.predicted(128), labels=("replayed",))
    for expected in ("0.50r", "0.80p", "predicted, never measured", CAVEATS["replayed"]):
        assert expected in texts(run)["heatmaps"]
    sweep = texts(summaries.summary(summaries.unconfirmed(64), kind=RunKind.IMPORT))
    assert all("unconfirmed" in text for text in sweep.values())


def test_users_text_stays_text():
    assert all(summaries.HOSTILE in text for text in texts(summaries.hostile()).values())


def test_the_tuned_curve_leaves_the_default_only_where_that_was_confirmed():
    noisy = summaries.result(40_000, Outcome.UNAFFECTED, default_us=80.0, gain=summaries.gain(1.5))
    drawn = dict(lines([(0, noisy), (1, summaries.faster(80_000))], bus_gbs))
    assert [point.y for point in drawn[DEFAULT]] == [0.5, 1]
    assert [point.y for point in drawn[TUNED]] == [0.5, 2]
    assert [round(end, 2) for end in drawn[TUNED][1].band] == [1.92, 2.1]


@given(
    st.lists(st.integers(0, 2**50), min_size=1, max_size=4),
    st.lists(st.floats(1e-3, 1e9), min_size=1, max_size=4),
)
def test_an_axis_holds_its_values_and_a_few_ticks(sizes, times):
    axes = [(size_axis(sizes), sizes), (time_axis(times, ""), times)]
    for axis, values in [*axes, (linear_axis(max(times)), times)]:
        assert 1 <= len(axis.ticks) <= 7
        for value in (*values, *(tick for tick, _ in axis.ticks)):
            assert axis.low <= value <= axis.high * (1 + 1e-6)
