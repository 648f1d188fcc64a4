import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from autotune.core.errors import InputError
from autotune.core.userfile import load_model
from schemas.generate import MODELS, schema_text
from tests.support.cli import ROOT

EXAMPLES = {
    "spec": ["examples/spec.yaml"],
    "cluster": ["examples/clusters/*.yaml", "examples/slurm/cluster.yaml"],
    "search-space": ["search_spaces/*.yaml"],
}
_SPACE = "{library: openmpi, per_call: {reduce: [{algorithm: chain, %s}]}}"


def accepted(name, path):
    """By the schema, and by the reader."""
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    by_schema = Draft202012Validator(schema).is_valid(yaml.safe_load(path.read_text()))
    try:
        load_model(MODELS[name], path, name)
    except InputError:
        return by_schema, False
    return by_schema, True


@pytest.mark.parametrize("name", MODELS)
def test_a_schema_is_current_and_accepts_the_examples(name):
    text = (ROOT / "schemas" / f"{name}.schema.json").read_text()
    paths = [path for pattern in EXAMPLES[name] for path in ROOT.glob(pattern)]

    assert text == schema_text(name), "run: python schemas/generate.py"
    Draft202012Validator.check_schema(json.loads(text))
    assert {path: accepted(name, path) for path in paths} == dict.fromkeys(paths, (True, True))
    assert paths


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("spec", "budget: 10m", "budget: soon"),
        ("spec", "budget: 90", "budget: 0"),
        ("spec", "budget: 1h 30m", "budget: [1h]"),
        ("spec", "ranks: 2,4", "ranks: 2;4"),
        ("spec", "ranks: 2", "ranks: 1"),
        ("spec", "ranks: [2, '4']", "ranks: [two]"),
        ("spec", "sizes: 1KiB, 32B:16MiB:2", "sizes: large"),
        ("spec", "sizes: [4096, 1.5M]", "sizes: []"),
        ("spec", "margin: 3%", "margin: 3"),
        ("spec", "collectives: allreduce,gather", "collectives: allreduce,gossip"),
        ("spec", "backend:", "backend: gloo"),
        ("spec", "{$schema: x, share_gpu: yes}", "budgit: 10m"),
        ("cluster", "env: {UCX_IB_SL: 1}", "env: [UCX_IB_SL]"),
        ("cluster", "launcher_args: --bind-to core", "launcher: slrum"),
        ("cluster", "{launcher: slurm, account: 123}", "{launcher: slurm, container: {}}"),
        ("search-space", _SPACE % "segment_bytes: [0, 8KiB]", _SPACE % "segment_bytes: [big]"),
        ("search-space", _SPACE % "since: 4.1", _SPACE % "fanout: [99]"),
    ],
)
def test_a_schema_agrees_with_its_reader(tmp_path, name, good, bad):
    for text, is_valid in ((good, True), (bad, False)):
        (tmp_path / "file.yaml").write_text(text)
        assert accepted(name, tmp_path / "file.yaml") == (is_valid, is_valid), text
