import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from autotune.algorithms.placement import Placement
from autotune.algorithms.traffic import TRAFFIC, count_traffic
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Status
from autotune.core.system import CAVEATS
from autotune.evidence.cell_results import Outcome
from autotune.profile.model import PredictedGain
from autotune.report.html import report_page, write_report
from autotune.report.view.search import Effect, KnobEffects, KnobRow, Moment
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from autotune.runs.record import Source
from tests.report import summaries
from tests.report.summaries import HOSTILE, RING, logged, run_folder

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def page():
    """One page for all tests, since each new one starts a renderer process."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = browser.new_page(offline=True)
        page.set_default_timeout(0)  # A busy machine is no failure, and pytest has its own limit.
        yield page


@pytest.fixture
def open_report(page, tmp_path):
    """Open a run's report. Any request, console message, error or dialog fails the test."""
    path = tmp_path / "report.html"
    requests, problems = [], []
    listeners = dict.fromkeys(("console", "pageerror", "dialog"), lambda p: problems.append(p))
    listeners["request"] = lambda request: requests.append(request.url)
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_report(run):
        write_report(run, path)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.mouse.move(0, 0)  # Or the next report would open with a tooltip.
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert requests == [path.as_uri()]
    assert problems == []


def tooltip_at(page, section, tile):
    page.locator(f'#{section} [data-tile="{tile}"]:visible').hover()
    assert page.is_visible("#tooltip")
    return page.inner_text("#tooltip")


def words(page, section):
    return page.locator(f"{section} svg:visible text").all_text_contents()


def test_the_switch_needs_no_script_mouse_or_colour_and_paper_gets_both(page, tmp_path):
    write_report(summaries.with_best_seen(), path := tmp_path / "report.html")
    page = page.context.browser.new_page(offline=True, java_script_enabled=False)
    page.set_default_timeout(0)
    page.goto(path.as_uri())
    shipped, kept = ["0.50", "ring/LL", "to tree/simple"], ["=", "ring/LL"]
    assert words(page, "#heatmaps")[:7] == [*shipped, *kept, *kept]
    assert "optimistic" not in page.inner_text("#heatmaps")

    page.get_by_label("Confirmed", exact=True).press("ArrowRight")
    assert words(page, "#heatmaps")[:8] == [*shipped, "0.80?", "lost", "tree/simple", *kept]
    assert page.locator("#heatmaps rect[stroke-dasharray]:visible").count() == 1
    for expected in ("optimistic", "Lost in confirmation. It took 1.02."):
        assert expected in page.inner_text("#heatmaps")

    page.emulate_media(media="print")
    captions = page.locator("#heatmaps figcaption small:visible").all_inner_texts()
    assert captions == ["confirmed", "best seen (? is not confirmed)"]
    page.close()


def test_a_click_switches_only_the_heatmap_and_the_default_s_choice_is_named(open_report):
    page = open_report(summaries.with_best_seen())
    assert "ring/LL to tree/simple" in tooltip_at(page, "heatmaps", 0)
    page.click(".switch label:last-child")
    text = tooltip_at(page, "heatmaps", 1)
    for expected in ("default (ring/LL, channels 2)", "0.80? tree/simple", "lost in confirmation"):
        assert expected in text
    assert page.locator("#curves .chart:visible").count() == 1
    assert "ring/LL\ttree, simple" in page.inner_text("#rules")
    default, tuned = page.locator("#regimes figure").all()
    assert default.bounding_box()["y"] == tuned.bounding_box()["y"]
    assert default.locator("text").first.text_content() == "ring/LL"


def test_the_first_heatmap_is_on_the_first_screen_and_no_text_is_clipped(open_report):
    page, usual = open_report(summaries.with_best_seen()), {"width": 1280, "height": 720}
    spills = """all => all.filter(text => {
        const a = text.getBoundingClientRect(), b = text.closest("svg").getBoundingClientRect();
        return a.width && (a.left < b.left - 1 || a.right > b.right + 1);
    }).map(text => text.textContent)"""
    for size in ({"width": 800, "height": 800}, {"width": 1400, "height": 720}, usual):
        page.set_viewport_size(size)
        box = page.locator("#heatmaps svg").first.bounding_box()
        assert box["y"] + box["height"] < size["height"]
        assert page.eval_on_selector_all("svg text", spills) == []


def test_the_verdict_leads_with_its_caveats(open_report):
    page = open_report(summaries.every_outcome())
    page.click("#verdict summary")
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
    for part in ("header", "#verdict", "#regimes", "#findings", "#rules", "#faults", "#machine"):
        assert HOSTILE in page.inner_text(part)
    assert HOSTILE in page.title()
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("cells", "headline"),
    [
        ([summaries.result()], "The default is already best of what was searched"),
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
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    assert (
        page.locator("#heatmaps svg:visible").count() == page.locator("#regimes svg").count() == 9
    )
    assert page.locator("#curves [data-scale]:not([hidden]) svg").count() == 18
    order = "verdict heatmaps regimes curves tails findings rules faults machine"
    assert " ".join(sections_of(page)) == order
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
        "#timeline": ["search: 2.50x, unconfirmed", "confirmed: 2.00x"],
        "#rules": ["predicted 1.40x (0.90 to 2.00), never measured"],
        "#verdict": ["Predicted, never measured: 1 rule"],
        "#faults": [f"default under trial launch knobs RAILS={HOSTILE}"],
    }
    for selector, texts in expected.items():
        for text in texts:
            assert text in page.locator(selector).text_content()


def sections_of(page):
    return page.eval_on_selector_all("section", "all => all.map(section => section.id)")


def test_curves_show_one_scale_at_a_time_with_the_cells_tooltips(open_report):
    page = open_report(
        summaries.summary(
            summaries.faster(1024), summaries.faster(4096), summaries.faster(4096, 4, ranks=4)
        )
    )
    page.locator('#curves [data-tile="1"]:visible').first.hover()
    assert "4 KiB, 2 ranks" in page.inner_text("#tooltip")
    page.locator("#curves label", has_text="4 ranks").click()
    page.locator("#curves [data-tile]:visible").first.hover()
    for expected in ("4 KiB, 4 ranks", "Faster, measured", "20 µs, 0.307 GB/s bus"):
        assert expected in page.inner_text("#tooltip")


def test_replayed_and_predicted_figures_are_marked(open_report):
    cells = summaries.faster(1024), summaries.predicted(2048)
    page = open_report(summaries.summary(*cells, labels=("replayed",)))
    assert words(page, "#heatmaps")[:4] == ["0.50r", "ring", "0.80p", "ring"]
    assert words(page, "#regimes")[:3] == ["ring", "ring", "predicted"]
    assert "replayed" in page.locator("#curves .chart svg").first.text_content()
    assert "Faster, replayed" in tooltip_at(page, "heatmaps", 0)
    assert "Predicted, never measured" in tooltip_at(page, "heatmaps", 1)


def test_an_imported_sweep_is_unconfirmed_everywhere(open_report, tmp_path):
    rows = [logged(64, 10), logged(64, 4, RING), logged(128, 10), logged(128, 20, RING)]
    page = open_report(summarise(run_folder(tmp_path / "run", rows)))
    assert page.inner_text("h1") == "Unconfirmed: 2.50x faster in 1 of 2 cells"
    assert words(page, "#heatmaps")[:4] == ["0.40?", "ring", "2.00?", "ring"]
    assert page.locator("#heatmaps input").count() == 0
    assert words(page, "#regimes")[:2] == ["ring", "default"]
    assert "unconfirmed" in page.inner_text("#regimes figcaption")
    assert page.locator("#curves .chart [stroke-dasharray]").count() == 2
    assert "Imported, unconfirmed" in tooltip_at(page, "heatmaps", 0)


def test_a_health_check_has_no_tuning_sections(open_report, tmp_path):
    died = Source(name="b.log", file="b.log", failure="network error")
    folder = run_folder(tmp_path / "run", [logged(64, 10), logged(10**6, 50)], sources=[died])
    page = open_report(summarise(folder))
    assert sections_of(page) == ["verdict", "curves", "findings", "faults", "machine"]
    assert page.inner_text("h1") == "1 problem found; bus bandwidth peaks at 20 GB/s"
    assert "network error" in page.inner_text("#faults")


def test_nested_facts_about_the_machine_read_as_lists_and_tables(open_report):
    pairs = [{"hosts": ["a", "b"], "latency_us": 1.23456}]
    metadata = {"placement": {"node_a": 8}, "rdma": [], "screen": {"pairs": pairs}}
    run = summaries.every_outcome()
    page = open_report(replace(run, system=replace(run.system, metadata=metadata)))
    assert page.locator("#machine td").all_inner_texts() == ["a, b", "1.23"]
    text = page.inner_text("#machine")
    assert "node_a" in text
    assert not set(text) & set("{}[]")


def test_a_section_that_shows_a_file_is_there_only_with_it(tmp_path):
    run = replace(summaries.summary(), folder=tmp_path)
    assert '<section id="traffic">' not in report_page(run)
    placement = Placement(nodes=["a", "b"], groups=["g", "g"])
    TRAFFIC.add(RunFolder(tmp_path), [count_traffic("allreduce", "ring", placement)])
    assert '<section id="traffic">' in report_page(run)
