"""Read back by the rules of NVIDIA's example plugin, defects included."""

import pytest

from autotune.profile.document import load_profile
from tests.profile.samples import rule
from tests.support.deploying import exported, nccl_document

NAMES = {"reduce_scatter": "reducescatter"} | {
    name: name for name in ("broadcast", "reduce", "allgather", "allreduce")
}


def decide(text, collective, size, nodes, ranks, lacking=()):
    for line in text.splitlines():
        assert len(line) < 255
        if line.startswith("#"):
            continue
        name, least, most, algorithm, protocol, channels, *shape = line.split(",")
        assert name in NAMES.values()
        fits = all(int(a) in (-1, b) for a, b in zip(shape, (nodes, ranks, 1, 0), strict=True))
        is_covered = name == NAMES[collective] and int(least) <= size <= int(most)
        if is_covered and fits and protocol not in lacking:
            return algorithm, protocol, 1 if channels == "-1" else int(channels)
    return None, None, 1


@pytest.mark.parametrize("collective", NAMES)
def test_rules_hold_and_no_call_drops_to_one_channel(tmp_path, collective):
    text = exported(tmp_path, nccl_document(), "nccl-csv").text()
    for size in (0, 1023, 1024, 65535, 65536, 2**40):
        for nodes, ranks in ((2, 8), (1, 8), (2, 16)):
            found = load_profile(tmp_path).lookup(collective, size, ranks=ranks, nodes=nodes)
            config = {"algorithm": "ring", "protocol": "simple", "channels": 0}
            config |= found.config if found else {}
            assert decide(text, collective, size, nodes, ranks) == tuple(config.values())
            assert decide(text, collective, size, nodes, ranks, lacking=["ll128"])[2] != 1


def test_it_says_what_it_cannot_carry(tmp_path):
    export = exported(tmp_path, nccl_document(rule(config={"channels": 2})), "nccl-csv")
    assert "1 rule left out" in export.warnings[2] and "crashes" in export.warnings[1]
    assert decide(export.text(), "allreduce", 1024, 1, 4) == ("ring", "simple", 0)
