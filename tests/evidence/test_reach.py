from autotune.core.cell import nearest_cell
from autotune.core.config import Config
from autotune.evidence.reach import probe_cells
from autotune.profile.model import Rule

RING = Config({"algorithm": "ring"})


def rule(min_bytes, max_bytes, *measured):
    place = {"collective": "allreduce", "nodes": 1, "ranks": 4, "config": RING}
    return Rule(min_bytes=min_bytes, max_bytes=max_bytes, measured_bytes=measured, **place)


def whole_elements(cell, size):
    return nearest_cell(cell.collective, cell.scale, size, 4)


def test_probes_lie_near_both_ends_and_between_the_measured_sizes():
    cells = probe_cells(rule(512, 8191, 1024, 4096), whole_elements)
    assert [cell.bytes for cell in cells] == [536, 2048, 7800]


def test_a_rule_for_one_size_has_none():
    assert probe_cells(rule(1024, 1024, 1024), whole_elements) == []
