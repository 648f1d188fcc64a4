import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from autotune.analysis.knob_effects import Effect, KnobEffects, KnobRow
from autotune.analysis.summary import Outcome
from autotune.analysis.timeline import Moment
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Status
from autotune.core.system import CAVEATS
from autotune.profile.model import PredictedGain
from autotune.report.html import write_report
from tests.report import summaries
from tests.report.summaries import HOSTILE

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a run's report. Any request, console message, error or dialog fails the test."""
    path = tmp_path / "report.html"
    page = browser.new_page(offline=True)
    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))

    def open_report(run):
        write_report(run, path)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert requests == [path.as_uri()]
    assert problems == []


def tooltip_at(page, section, tile):
    page.locator(f'#{section} [data-tile="{tile}"]').hover()
    assert page.is_visible("#tooltip")
    return page.inner_text("#tooltip")


def test_the_verdict_leads_with_its_caveats(open_report):
    page = open_report(summaries.every_outcome())
    order = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
    assert order == ["verdict", "heatmaps", "regimes", "rules", "faults", "machine"]
    text = page.inner_text("#verdict")
    for expected in ("2.00x faster", CAVEATS["loopback"], "1.2%", "ran out early", "-- mpiexec"):
        assert expected in text
    assert "1.92 to 2.10" in page.inner_text("#rules")


@pytest.mark.parametrize("section", ["heatmaps", "regimes"])
def test_pointing_at_a_cell_shows_its_evidence(open_report, section):
    page = open_report(summaries.every_outcome())
    text = tooltip_at(page, section, 0)
    for expected in ("1 KiB", "ring", "80 µs", "40 µs", "1.92 to 2.10", "unconfirmed", "0.61"):
        assert expected in text
    hole = tooltip_at(page, section, 7)
    assert "2 KiB, 4 ranks on 1 node (oversubscribed)" in hole
    assert "Not measured" in hole
    page.hover("h1")
    assert page.is_hidden("#tooltip")


def test_tiles_line_up_with_their_axes(open_report):
    chart = open_report(summaries.every_outcome()).locator("#heatmaps svg")

    def centre(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    x, y = centre(chart.locator('[data-tile="10"]'))
    assert x == pytest.approx(centre(chart.get_by_text("16", exact=True))[0], abs=3)
    assert y == pytest.approx(centre(chart.get_by_text("4 ranks*"))[1], abs=3)


def test_users_text_stays_text(open_report):
    page = open_report(summaries.hostile())
    assert tooltip_at(page, "heatmaps", 0).count(HOSTILE) == 3
    for part in ("header", "#verdict", "#regimes", "#rules", "#faults", "#machine"):
        assert HOSTILE in page.inner_text(part)
    assert HOSTILE in page.title()
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("cells", "headline"),
    [
        ([summaries.result()], "The default is already best"),
        ([summaries.result(outcome=Outcome.FAILED)], "No cell was measured"),
        ([], "No cell was measured"),
    ],
)
def test_a_run_without_gains_says_so(open_report, cells, headline):
    page = open_report(summaries.summary(*cells))
    assert page.inner_text("h1") == headline
    assert "autotune run" not in page.inner_text("main")


def test_the_largest_report_is_small_and_fits_the_window(open_report, tmp_path):
    page = open_report(summaries.largest())
    assert (tmp_path / "report.html").stat().st_size < 3_000_000
    assert page.locator("#heatmaps svg").count() == page.locator("#regimes svg").count() == 9
    too_wide = "all => all.filter(part => part.scrollWidth > part.clientWidth).length"
    assert page.eval_on_selector_all("html, .chart", too_wide) == 0


def test_what_is_not_confirmed_says_so(open_report):
    small = [summaries.result(size, Outcome.UNAFFECTED, default_us=9.0) for size in (64, 1024)]
    trial = Config({"RAILS": HOSTILE})
    row = KnobRow(settings=trial, trials=3, by_size={65536: Effect(0.48, is_clear=True)})
    run = summaries.summary(
        *small,
        summaries.faster(speedup=8),
        knob_effects=KnobEffects(sizes=(64, 65536), rows=(row,)),
        timeline=(Moment(0, 1), Moment(20, 2.5)),
        faults=(Measurement(cell=small[0].cell, config=Config(), env=trial, status=Status.HUNG),),
    )
    guess = PredictedGain(speedup=1.4, low=0.9, high=2.0)
    rule = replace(run.profile.rules[0], ranks=16, gain=None, predicted=guess)
    page = open_report(replace(run, profile=replace(run.profile, rules=(rule,))))
    expected = {
        "#heatmaps svg": ["unaffected"],
        "#knobs": ["unconfirmed", f"RAILS={HOSTILE}", "0.48"],
        "#timeline svg": ["search: 2.50x, unconfirmed", "confirmed: 2.00x"],
        "#rules": ["predicted 1.40x (0.90 to 2.00), never measured"],
        "#verdict": ["Predicted, never measured: 1 rule"],
        "#faults": [f"default under trial launch settings RAILS={HOSTILE}"],
    }
    for selector, texts in expected.items():
        for text in texts:
            assert text in page.locator(selector).text_content()
