"""The reader, the writer and the schema, held to the same samples."""

import json

import jsonschema
import pytest
from hypothesis import given

from autotune.core.cell import AVERAGED, COLLECTIVES
from autotune.core.errors import InputError
from autotune.core.library import LIBRARIES, OTHER
from autotune.core.system import CAVEATS, CONDITIONS, DTYPE_BYTES
from autotune.libraries.openmpi.algorithms import TUNED
from autotune.profile.document import load_profile, save_profile
from tests.profile.samples import (
    EVIDENCE,
    RANGE,
    SIDE_EFFECTS,
    SLOWER,
    bridge,
    bridged,
    document,
    profiles,
    rule,
    write,
)
from tests.support.cli import ROOT

COST = {"measured_s": 1, "launches": 1, "measurements": 1}
RAILS = {"nodes": 2, "ranks": 2, "count": 8}
SCHEMA = json.loads((ROOT / "profiles" / "profile.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
NCCL = document(
    rule(
        nodes=2,
        ranks=16,
        min_bytes=0,
        config={"algorithm": "tree", "protocol": "ll", "channels": 4},
    ),
    backend="nccl",
    env={"NCCL_BUFFSIZE": "8388608"},
    conditions={"dtype": "bfloat16", "under_load": True, "concurrent_groups": [RAILS]},
)
GOOD = [
    NCCL,
    json.loads(RANGE.read_text()),
    bridged(bridge(), bridge(nodes=[6, 6], ranks=[6, 47]), bridge(nodes=[8.0, 8], ranks=[9, 9])),
    bridged(bridge(ranks_step=16), bridge(nodes=[6, 8], ranks=[48, 64], ranks_step=16)),
    document(env={"A": 1}, side_effects=SIDE_EFFECTS),
    {"format": 1, "backend": "mpich", "$schema": "profile.schema.json", "comment": "none yet"},
    document(rule(collective="sendrecv", config={"any": "thing"}), backend="other"),
    document(rule(config={"algorithm": "unheard_of"}), labels=["replayed"]),
    document(rule(max_bytes=2**64 - 1, evidence=EVIDENCE), env={"A": 1, "B": 2.0}),
    document(rule(ranks=4.0, config={"algorithm": "ring", "segment_bytes": 4096.0})),
    document(rule(), rule(min_bytes=65536, max_bytes=65536), rule(nodes=2)),
    document(
        *(
            rule(
                collective=name, ranks=2, min_bytes=n, max_bytes=n, config={"algorithm": algorithm}
            )
            for name, tuned in TUNED.items()
            for n, algorithm in enumerate(tuned.algorithms)
        )
    ),
]
BAD = [
    ([], "not a profile"),
    ({"format": 1}, '"backend" is missing'),
    (document(format=99), "newer"),
    (document(format=True), '"format" must be a whole number'),
    (document(backend="opnmpi"), 'Did you mean "openmpi"'),
    (document() | {"rule": []}, 'Did you mean "rules"'),
    (document(rules={}), "must be a list"),
    (document(side_effects={"screened": 1}), '"side_effects": "unscreened" is missing'),
    (document(side_effects=SIDE_EFFECTS | {"slower": [3]}), "expected an object"),
    (
        document(
            side_effects=SIDE_EFFECTS
            | {"slower": [SLOWER | {"evidence": SLOWER["evidence"] | {"speedup": 0}}]}
        ),
        "must be above 0",
    ),
    (document(labels=["fast"]), 'label "fast"'),
    (document(fingerprint="x"), "must be an object"),
    (document(conditions={"dtype": "bfloat"}), 'Did you mean "bfloat16"'),
    (document(conditions={"dtype": ["int8"]}), "dtype"),
    (document(conditions={"concurrent_groups": 8}), "must be a list"),
    (document(conditions={"concurrent_groups": [8]}), "nodes, ranks, count"),
    (document(conditions={"concurrent_groups": [RAILS | {"count": 0}]}), '"count"'),
    (document(conditions={"under_load": "no"}), "true or false"),
    (document(conditions={"budget": 5}), 'key "budget"'),
    (document(labels=["a\x1b[2J"]), r'label "a\\x1b'),
    (document(env={"A;B": "1"}), "no variable name"),
    (document(env={"A": "1\n2"}), "one line"),
    (document(env={"A": True}), "one line"),
    (document(cost={"measured_s": 1}), '"launches" is missing'),
    (document(evidence=EVIDENCE | {"low": -1}), '"low" must be a number'),
    (document(rule(), "ring"), "rule 2: expected an object"),
    (document(rule(collective="barrier")), "rule 1: collective"),
    (document(rule(collective="sendrecv")), "no algorithms"),
    (document(rule(nodes=0)), '"nodes" must be'),
    (document(rule(ranks=2**30)), '"ranks" must be a whole number from'),
    (document(rule(min_bytes="1KiB")), '"min_bytes" must be'),
    (document(rule(max_bytes=None)), '"max_bytes" is missing'),
    (document(rule(evidence=EVIDENCE | {"measured_bytes": ["x"]})), '"size" must be'),
    (document(rule(evidence=EVIDENCE | {"checked_bytes": [-1]})), '"size" must be'),
    (document(rule(evidence=EVIDENCE | {"gains_only_in": "warm heap"})), 'mean "a warm heap"'),
    (document(rule(config={})), '"config" must set'),
    (document(rule(config={"algorithm": "ring", "fanout": 1.5})), '"config" must set'),
    (document(rule(config={"fanout": 2})), 'lacks "algorithm"'),
    (document(rule(config={"algorithm": "rnig"})), 'Did you mean "ring"'),
    (document(rule(config={"algorithm": "ring", "channels": 2})), 'knob "channels"'),
    (document(rule(config={"algorithm": "ring", "fanout": 33})), "from 0 to 32"),
    (document(rule(collective="alltoall", config={"algorithm": "two_proc"})), "aborts"),
    (bridged(bridge(nodes=5)), r'bridge 1: "nodes" must be a first and a last count, such as \[5'),
    (bridged(bridge(ranks=[40, 48, 56])), '"ranks" must be a first and a last'),
    (bridged(bridge(ranks=[40, "56"])), '"ranks" must be a whole number'),
    (bridged(bridge(ranks_step=0)), '"ranks_step" must be'),
    (bridged(bridge(step=8)), 'key "step"'),
    (bridged(bridge(evidence=EVIDENCE)), 'key "evidence"'),
    (bridged(bridge(between=[4, 8])), '"between": expected an object with nodes, ranks'),
    (bridged(bridge(checked_at=[6])), '"checked_at": expected an object'),
    (bridged(bridge(config={"algorithm": "rnig"})), 'bridge 1.*Did you mean "ring"'),
    (bridged(scale_range={"nodes": [2, 8]}), '"scale_range": "ranks" is missing'),
    (document(cost={**COST, "node_hours": "1"}), '"node_hours" must be a number'),
    (
        bridged(
            bridge(
                collective="alltoall", nodes=[1, 1], ranks=[2, 3], config={"algorithm": "two_proc"}
            )
        ),
        "bridge 1, at 3 ranks on 1 node: two_proc aborts",
    ),
]
BEYOND_A_SCHEMA = [
    (bridged(bridge(nodes=[7, 5], ranks=[56, 40])), "Give the smaller first"),
    (bridged(bridge(ranks=[40, 57])), "no range leads from 40 ranks on 5 nodes to 57"),
    (bridged(bridge(ranks_step=4)), "steps of 4 ranks do not lead .* such as 8"),
    (bridged(bridge(ranks_step=24)), "steps of 24 ranks"),
    (bridged(bridge(between={"nodes": [6, 8], "ranks": [48, 64]})), 'not "between"'),
    (
        bridged(bridge(), bridge(nodes=[6, 6], ranks=[6, 90], min_bytes=65535)),
        "bridges 1 and 2 overlap at 65535 bytes, for 48 ranks on 6 nodes",
    ),
    (bridged(bridge(nodes=[1, 1], ranks=[2, 2**24])), "over 250,000 rules"),
    (
        bridged(
            bridge(
                collective="allgather",
                nodes=[4, 6],
                ranks=[4, 6],
                config={"algorithm": "recursive_doubling"},
            ),
            backend="mpich",
            rules=[],
        ),
        "at 5 ranks on 5 nodes: recursive_doubling needs a power of two",
    ),
    (document(rule(min_bytes=65535), rule(ranks=2), rule()), "rules 3 and 1 overlap at 65535"),
    (document(rule(max_bytes=8)), '"max_bytes" must be a whole number of 1024'),
    (document(rule(nodes=8)), '"ranks" must be a whole number of 8'),
    (document(rule(config={"algorithm": "ring", "Algorithm": "ring"})), "twice"),
    (document(conditions={"concurrent_groups": [RAILS, RAILS]}), "two entries"),
    ('{"format": 1, "format": 1}', "twice"),
    ('{"format": 1,\n"backend"}', "line 2: not valid JSON"),
    ('{"format": 1,\n}', "comma"),
    ('{"format": 1,\n// mine\n"backend": "nccl"}', 'the key "comment"'),
    (" \n", "the file is empty"),
    pytest.param("[" * 100_000, "not a profile", id="deep"),
]


def test_the_schema_is_valid_and_knows_our_names():
    VALIDATOR.check_schema(SCHEMA)
    assert SCHEMA["properties"]["backend"]["enum"] == [*LIBRARIES, OTHER]
    assert SCHEMA["properties"]["labels"]["items"]["enum"] == list(CAVEATS)
    assert SCHEMA["$defs"]["rule"]["properties"]["collective"]["enum"] == [*COLLECTIVES, *AVERAGED]
    conditions = SCHEMA["properties"]["conditions"]["properties"]
    assert tuple(conditions) == CONDITIONS
    assert conditions["dtype"]["enum"] == list(DTYPE_BYTES)


@given(profile=profiles())
def test_what_we_write_validates_and_reads_back(tmp_path_factory, profile):
    path = save_profile(profile, tmp_path_factory.getbasetemp() / "written.json").path
    VALIDATOR.validate(json.loads(path.read_text()))
    assert load_profile(path) == profile


@pytest.mark.parametrize("sample", GOOD)
def test_both_accept(tmp_path, sample):
    VALIDATOR.validate(sample)
    assert len(load_profile(write(tmp_path, sample)).rules) == len(sample.get("rules", []))


@pytest.mark.parametrize(("sample", "words"), BAD)
def test_the_schema_refuses(sample, words):
    assert not VALIDATOR.is_valid(sample), words


@pytest.mark.parametrize(("sample", "words"), BAD + BEYOND_A_SCHEMA)
def test_the_reader_refuses(tmp_path, sample, words):
    with pytest.raises(InputError, match=f"profile.json.*{words}"):
        load_profile(write(tmp_path, sample))


def test_lookup_in_the_hand_written_form(tmp_path):
    profile = load_profile(write(tmp_path, NCCL).parent)
    assert profile.lookup("all_reduce", 0, ranks=16, nodes=2).config["protocol"] == "ll"
    assert profile.lookup("allreduce", 65535, ranks=16, nodes=2)
    assert not profile.lookup("allreduce", "64KiB", ranks=16, nodes=2)
    assert not profile.lookup("allreduce", 8, ranks=16, nodes=1)
    assert not profile.lookup("allreduce", 8, ranks=8, nodes=2)
    assert not profile.lookup("reduce", 8, ranks=16, nodes=2)


def test_names_in_any_case_and_text_that_is_safe_to_print(tmp_path):
    sample = document(
        rule(config={"Algorithm": "Ring "}),
        backend=" OpenMPI",
        labels=["Loopback"],
        conditions={"dtype": "BFloat16", "under_load": False},
        fingerprint={"cpu": "a\x1b\ud800b"},
    )
    profile = load_profile(write(tmp_path, sample))
    assert (profile.backend, profile.rules[0].config) == ("openmpi", {"algorithm": "ring"})
    assert profile.fingerprint == {"cpu": r"a\x1b\ud800b"}
    assert profile.labels == ("loopback",)
    assert profile.conditions == {"dtype": "bfloat16"}


def test_the_example_profile_loads_and_fits_the_schema():
    path = ROOT / "profiles" / "h100-loopback-replayed.json"
    VALIDATOR.validate(json.loads(path.read_text()))
    profile = load_profile(path)
    assert "replayed" in profile.labels
    assert profile.lookup("allreduce", "64KiB", ranks=4, nodes=4).gain.low > 1
