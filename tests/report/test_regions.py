"""The report of a run over a range of scales."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from autotune.core.cell import Scale
from autotune.profile.bridges import bridges_of
from autotune.report.figures import figures
from autotune.report.grid import grids
from autotune.report.html import report_page
from autotune.report.regimes import regime_panels
from autotune.report.tables import tables
from autotune.report.verdict import verdict
from tests.report.summaries import CONFIGS, faster, result, summary


def at(ranks):
    return Scale(nodes=1, ranks=ranks)


@pytest.fixture
def run():
    """Ring gains at 64 KiB on 4 and 8 ranks, and is bridged to 5 and 7 but not to 6."""
    kept = (result(1024, ranks=ranks, default_us=9.0) for ranks in (4, 8))
    run = summary(*kept, faster(ranks=4), faster(ranks=8), spot_checked=frozenset([at(5)]))
    odd = [replace(run.profile.rules[0], ranks=ranks) for ranks in (5, 7)]
    profile = replace(
        run.profile,
        bridges=bridges_of(odd, (at(4), at(8)), [at(5)]),
        scale_range=(at(4), at(8)),
        cost=replace(run.profile.cost, node_hours=2.5),
    )
    return replace(run, profile=profile)


def boxes(path):
    found = re.findall(r"M([\d.]+),([\d.]+)H([\d.]+)V([\d.]+)", path.get("d"))
    return [tuple(map(float, box)) for box in found]


def test_a_bridge_is_drawn_hatched_between_its_rules_at_its_own_scales(run):
    (panel,) = regime_panels(run, grids(run))
    paths = list(ElementTree.fromstring(panel.maps["tuned"].svg).iterfind(".//{*}path"))
    first, last, bridge = (path for path in paths if path.get("fill") == panel.colours["ring"])
    (hatching,) = (path for path in paths if path.get("fill", "").startswith("url("))
    ((left, _, right, top),), ((_, bottom, _, _),) = boxes(first), boxes(last)
    third = (bottom - top) / 3

    assert boxes(bridge) == [
        (left, top, right, top + third),
        (left, bottom - third, right, bottom),
    ]
    assert [box[1::2] for box in boxes(hatching)] == [(top, bottom)]
    page = report_page(run)
    (tips,) = json.loads(re.search(r'id="tooltips"[^>]*>(.*?)</script>', page)[1])
    tip = tips[int(bridge.get("data-tile"))]
    assert tip["outcome"].startswith("Bridged") and tip["facts"]["Spot checks"] == str(at(5))
    assert "5 to 7 ranks in steps of 2 on 1 node</td>" in page
    assert "bridged, not measured" in dict(figures(run))["regimes"].svg


def test_the_default_s_map_shares_the_frame_and_has_no_bridges(run):
    cells = tuple(replace(r, default_choice=CONFIGS[2]) for r in run.cells)
    (panel,) = regime_panels(replace(run, cells=cells), grids(replace(run, cells=cells)))
    default, tuned = panel.maps.values()

    assert (default.width, default.height) == (tuned.width, tuned.height)
    assert ">recursive_doubling<" in default.svg and ">ring<" in tuned.svg
    assert panel.colours["ring"] not in default.svg


def test_the_verdict_and_the_table_tell_bridged_from_measured(run):
    facts = verdict(run).facts
    rows = dict(tables(run))["rules"].splitlines()[1:]

    assert "2 scales measured and 2 bridged, with 1 spot check." in facts["Scales"]
    assert "2.5 node-hours" in facts["Cost"]
    assert [row.split(",")[6] for row in rows] == ["measured", "bridged", "bridged", "measured"]
