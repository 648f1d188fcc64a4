from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.errors import InputError
from autotune.workloads.card import Card, card_yaml, load_card
from tests.support.cli import invoke

CARD = """\
version: 1
description: A small model
hf_url: null
workload:
  model:
    phase: training
    moe: false
    precision: BF16
    model_arch:
      num_params: 8.03e9
      num_params_embedding: 525336576
      num_layers: 32
      num_heads: 32
      head_dim: 128
      vocabulary: 128256
  data:
    batch_size: 16
    seq_len: 4096
    input_len: null
  hardware:
    network_topo:
      bandwidth_gbps:
      - 200
      - 2400
    xpu_spec:
      model: nvidia_a100
      total_count: 8
      count_per_node: 4
Model-executor:
  model_plan_parallelization:
    dp_shard: 4
    tp: 2
    pp: null
  communication_library:
    name: NCCL
    version: 2.20
    env:
      NCCL_IB_DISABLE: '1'
"""
EXPECTED = Card(
    description="A small model",
    parameters=8_030_000_000,
    embedding_parameters=525_336_576,
    layers=32,
    heads=32,
    head_dim=128,
    precision="bf16",
    phase="training",
    batch_size=16,
    sequence_length=4096,
    device_model="nvidia_a100",
    devices=8,
    devices_per_node=4,
    scale_out_gbps=200,
    scale_up_gbps=2400,
    parallelism={"dp_shard": 4, "tp": 2},
    library="NCCL",
    library_version="2.20",
    library_env={"NCCL_IB_DISABLE": "1"},
)


def load(folder, text, encoding="utf-8"):
    (folder / "card.yaml").write_bytes(text.encode(encoding))
    return load_card(folder / "card.yaml")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CARD, "utf-8"),
        (CARD.replace("training", "Training.").replace("\n", "\r\n"), "utf-8-sig"),
        (CARD.replace("Model-executor", "model_executor").replace("seq_len", "Seq-Len"), "utf-16"),
        (CARD.replace("8.03e9", "8.03B").replace("525336576", "525,336,576"), "utf-8"),
    ],
    ids=["clean", "windows", "spelling", "numbers"],
)
def test_a_card_is_read_however_it_was_saved(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == EXPECTED


def test_writing_keeps_unknown_keys_nulls_and_spelling(tmp_path):
    card = load(tmp_path, CARD)
    assert card_yaml(card) == CARD
    changed = card_yaml(replace(card, batch_size=32))
    assert changed == CARD.replace("batch_size: 16", "batch_size: 32")


def test_a_new_card_lists_what_is_left_to_fill_in():
    document = yaml.safe_load(card_yaml(Card(devices=4)))
    assert document["workload"]["hardware"]["xpu_spec"]["total_count"] == 4
    assert document["workload"]["model"]["model_arch"]["num_params"] is None


counts = st.none() | st.integers(1, 10**13)


@given(
    parameters=counts,
    devices=counts,
    scale_up_gbps=st.none() | st.floats(0.5, 1e5),
    description=st.sampled_from([None, "no", "a: b # c", "1:30", "größe\nzwei"]),
    parallelism=st.dictionaries(st.sampled_from(["tp", "pp"]), st.integers(1, 64)),
)
def test_what_is_written_is_read_back(tmp_path_factory, **fields):
    card = Card(**fields)
    assert load(tmp_path_factory.getbasetemp(), card_yaml(card)) == card


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CARD.replace("num_layers: 32", "num_layers: many"), 'num_layers is "many"'),
        (CARD.replace("total_count: 8", "total_count: 0"), "1 or more"),
        (CARD.replace("seq_len: 4096", "seq_len: 4.096"), "whole number"),
        (CARD.replace("seq_len: 4096", "seq_len: [1, 2]"), "several values"),
        (CARD.replace("8.03e9", "8"), "above num_params"),
        (CARD.replace("moe: false", "moe: !!python/name:os.getcwd ''"), "line 7"),
        ("workload: 3", "has no keys"),
        ("ranks: 4", "no workload card"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_card_is_refused_by_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_rate_that_is_to_be_decided_is_unknown_with_a_note():
    samples = Path(__file__).with_name("samples")
    card = samples / "card-tbd.yaml"
    assert (load_card(card).scale_out_gbps, load_card(card).layers) == (None, 16)
    done = invoke("workload", samples / "copy-engine.json", "--card", card)
    assert done.returncode == 0 and done.stdout.count('has "TBD" for bandwidth_gbps') == 1


@pytest.mark.parametrize("word", ["tbd", "TODO", "'?'", "'-'", "<fill in>", "..."])
def test_a_placeholder_may_stand_for_any_value_or_section(tmp_path, word):
    path = tmp_path / "card.yaml"
    path.write_text(f"workload:\n  data:\n    seq_len: {word}\n  model: {word}\n")
    card = load_card(path)
    assert card == Card() and "for seq_len" in card.notes[0]
    assert "num_layers: 2" in card_yaml(replace(card, layers=2))


@pytest.mark.parametrize(
    ("model", "word"),
    [
        ("{moe: true}", "num_params_active"),
        ("{phase: decode}", "counts as training"),
        ("{moe: true, phase: pre-training, model_arch: {num_params_active: 1e9}}", None),
    ],
)
def test_what_would_overstate_the_mfu_is_noted(tmp_path, model, word):
    (path := tmp_path / "card.yaml").write_text(f"workload:\n  model: {model}\n")
    assert [word in note for note in load_card(path).notes] == ([True] if word else [])
