import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.algorithms.placement import Placement, load_placement
from autotune.algorithms.topology import expand_hosts
from autotune.algorithms.traffic import count_traffic
from autotune.worker.schedules import SCHEDULES
from tests.support.cli import assert_refused, invoke
from tests.support.landscapes import write_landscape

ALL = [(collective, name) for collective, names in SCHEDULES.items() for name in names]
PLACED = "rank,node,group\n0,a,1\n1,a,1\n2,b,1\n3,c,2\n"
TOPOLOGY = """
# Two leaves under one spine, and one apart.
SwitchName=leaf1 Nodes=n[01-02] LinkSpeed=100
switchname=leaf2 nodes=n[03-04]  # a comment
SwitchName=leaf3 \\
  Nodes=gpu1,gpu2
SwitchName=spine Switches=leaf[1-2]
"""


def traffic(*arguments):
    result = invoke("traffic", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def placed(tmp_path):
    (tmp_path / "p.csv").write_text(PLACED)
    return tmp_path / "p.csv"


def test_a_ring_by_hand(placed):
    counted = traffic("allreduce", "--algorithm", "ring", "--placement", placed)

    assert counted["share"] == {"intra_node": 0.25, "intra_group": 0.25, "inter_group": 0.5}
    assert (counted["messages"], counted["buffers_sent"]) == (24, 6)
    assert counted["busiest_links"] == [
        {"source": "1", "target": "2", "share": 0.25},
        {"source": "2", "target": "1", "share": 0.25},
    ]


@pytest.mark.parametrize(
    ("name", "between"), [("binomial_doubling", 122), ("binomial_halving", 37)]
)
def test_leonardos_broadcasts_match_the_published_shares(public_data, name, between):
    placement = public_data / "pico" / "leonardo-128-placement.csv"
    counted = traffic("bcast", "--algorithm", name, "--placement", placement)
    assert counted["share"]["inter_group"] == pytest.approx(between / 127)


@given(st.sampled_from(ALL), st.lists(st.integers(0, 7), min_size=2, max_size=20))
def test_counting_equals_going_through_every_message(algorithm, nodes):
    sent = {"intra_node": 0, "intra_group": 0, "inter_group": 0}
    for step in SCHEDULES[algorithm[0]][algorithm[1]](len(nodes)):
        for source, target, start, stop in zip(*step[1:5], strict=True):
            a, b = nodes[source], nodes[target]
            kind = "intra_node" if a == b else "intra_group" if a // 3 == b // 3 else "inter_group"
            sent[kind] += stop - start
    placement = Placement(nodes=[f"n{n}" for n in nodes], groups=[f"g{n // 3}" for n in nodes])

    expected = {kind: blocks / sum(sent.values()) for kind, blocks in sent.items()}
    assert count_traffic(*algorithm, placement).share == pytest.approx(expected)


def test_a_spreadsheets_placement_reads_like_a_clean_one(placed, tmp_path):
    saved = "\ufeffGroup;Rank;Node\r\n2;3;C\r\n\r\n1.0;0;a\r\n1;1;A\r\n1;2;b\r\n"
    (tmp_path / "saved.csv").write_bytes(saved.encode())
    assert load_placement(tmp_path / "saved.csv") == load_placement(placed)


@pytest.mark.parametrize(("level", "groups", "between"), [(0, 3, 3 / 10), (1, 2, 2 / 10)])
def test_slurms_topology_gives_the_groups(tmp_path, level, groups, between):
    (tmp_path / "topology.conf").write_text(TOPOLOGY)
    counted = traffic(
        *("allgather", "--algorithm", "ring", "--topology", tmp_path / "topology.conf"),
        *("--nodelist", "n[01-04],gpu2", "--ranks-per-node", 2, "--level", level),
    )
    assert (counted["ranks"], counted["groups"]) == (10, groups)
    assert counted["share"]["inter_group"] == pytest.approx(between)


def test_host_lists_expand_as_slurms_do():
    assert list(expand_hosts("r[1-2]n[09-10]x,a[7,011], b")) == [
        *("r1n09x", "r1n10x", "r2n09x", "r2n10x", "a7", "a011", "b")
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLACED.replace("3,c", "4,c"), "no rank 3"),
        (PLACED + "2,d,2\n", "line 6"),
        (PLACED.replace("1,a,1", "1,a,2"), "second group"),
        (PLACED.replace("c,2", "c,"), "group"),
        ("rank,node,group\n0,a,1\n", "2 to"),
        ("rank,node\n0,a\n", "no column named group"),
    ],
)
def test_a_wrong_placement_is_named(placed, text, words):
    placed.write_text(text)
    assert_refused(
        invoke("traffic", "allreduce", "--algorithm", "ring", "--placement", placed), words
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("allreduce --algorithm rign --nodelist n01,n02", 'Did you mean "ring"'),
        ("gather --algorithm ring --nodelist n01,n02", "no reference algorithm"),
        ("allreduce --algorithm ring --nodelist n01,n09", 'no node "n09"'),
        ("allreduce --algorithm ring --nodelist n[1-", "not a host list"),
        ("allreduce --algorithm ring --nodelist n[1-999999999]", "limit"),
        ("allreduce --algorithm ring", "--nodelist"),
    ],
)
def test_a_wrong_request_is_named(tmp_path, arguments, words):
    (tmp_path / "t.conf").write_text(TOPOLOGY)
    assert_refused(invoke("traffic", *arguments.split(), "--topology", tmp_path / "t.conf"), words)


def test_traffic_joins_a_runs_report_and_names_stay_text(tmp_path, placed):
    placed.write_text(PLACED.replace("c,2", "c,<b>far"))
    run, landscape = tmp_path / "run", write_landscape(tmp_path / "l.csv", {"ring": 2})
    invoke("tune", "--replay", landscape, "--no-report", "--out", run)
    for name in ("ring", "rabenseifner", "ring"):
        traffic("allreduce", "--algorithm", name, "--placement", placed, "--out", run)
    page = (run / "report.html").read_text()

    assert page.count("allreduce by ring, 4 ranks") == page.count("allreduce by rabenseifner") == 1
    assert "&lt;b&gt;far" in page and "<b>far" not in page
