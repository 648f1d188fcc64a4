import json

import pytest

from autotune.algorithms.placement import slurm_placement
from autotune.core.errors import InputError
from tests.support.cli import invoke
from tests.support.logs import SAMPLES

SEVERAL = """---
- topology: none
  flat: true
- topology: racks
  cluster_default: false
  block:
    block_sizes: [2, 4]
    blocks:
      - block: b1
        nodes: n[1-2]
      - block: b2
        nodes: n[3-4]
      - block: b3
        nodes: n[5-6]
- topology: fabric
  cluster_default: True
  tree:
    switches:
      - switch: top
        children: s[1-2]
      - switch: s1
        nodes: n[1-3]
      - switch: s2
        nodes: [n4, n5]
- topology: loops
  ring:
    rings:
      - {ring: r0, nodes: "n[1-6]"}
"""


def groups(folder, text, nodes, name="", level=0):
    (folder / "topology").write_text(text)
    return " ".join(slurm_placement(folder / f"topology{name}", nodes, 1, level).groups)


def test_the_sample_has_a_quarter_of_the_bytes_between_two_groups():
    result = invoke(
        *("traffic", "allreduce", "--algorithm", "ring", "--topology", SAMPLES / "topology.yaml"),
        *("--nodelist", "node[01-04]", "--ranks-per-node", 2, "--json"),
    )
    counted = json.loads(result.stdout)
    assert (counted["groups"], counted["share"]["inter_group"], result.stderr) == (2, 0.25, "")


@pytest.mark.parametrize(
    ("nodes", "name", "level", "expected"),
    [
        ("n[2-5]", "", 0, "s1 s1 s2 s2"),
        ("n[3-4]", "", 1, "top top"),
        ("n[2-3,6]", "", 0, "b1 b2 b3"),
        ("n[2-5]", ":racks", 0, "b1 b2 b2 b3"),
        ("n[2-3,5]", ":racks", 1, "b1..b2 b1..b2 b3"),
        ("n[1,6]", ":loops", 0, "r0 r0"),
        ("n[1,9]", ":none", 0, "none none"),
    ],
)
def test_the_named_or_default_topology_gives_the_groups(tmp_path, nodes, name, level, expected):
    assert groups(tmp_path, SEVERAL, nodes, name, level) == expected


def test_a_conf_has_larger_blocks_too(tmp_path):
    text = "".join(f"BlockName=b{n} Nodes=n{n}\n" for n in range(3)) + "BlockSizes=1,2\n"
    assert groups(tmp_path, text, "n[0-2]", level=1) == "b0..b1 b0..b1 b2"


def test_a_flat_default_gives_way_aloud(tmp_path):
    (tmp_path / "t.yaml").write_text(
        SEVERAL.replace("flat: true", "flat: true\n  cluster_default: true").replace(
            "True", "false"
        )
    )
    result = invoke(
        *("traffic", "allreduce", "--algorithm", "ring", "--topology", tmp_path / "t.yaml"),
        *("--nodelist", "n[1-4]"),
    )
    assert "in 2 groups" in result.stdout and 'topology "racks" was taken' in result.stderr


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (SEVERAL, "", 'no node "n7" in topology "fabric"'),
        (SEVERAL, ":rack", 'Did you mean "racks"'),
        ("- topology: a\n  tree: [x]\n", "", "Each entry needs"),
        ("- topology: a\n  tree: {\n", "", "not valid YAML"),
    ],
)
def test_a_wrong_topology_is_named(tmp_path, text, name, words):
    with pytest.raises(InputError, match=words):
        groups(tmp_path, text, "n[1,7]", name)
