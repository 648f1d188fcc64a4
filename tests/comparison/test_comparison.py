import os
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.comparison.bundle import launch_script
from autotune.comparison.progress import SavedPairs
from autotune.comparison.runs import read_number
from autotune.comparison.variations import variants_of
from autotune.core.errors import InputError
from tests.support.cli import ROOT


def test_values_go_into_words_once_and_other_braces_stay():
    command = ["job", "--b={b}", '{"x": {b}}', "{other}", "${b}", "{}", "{p}"]
    first, second = variants_of(command, ["b=8, 16", "p={b} $(id)"])
    assert first.command == ["job", "--b=8", '{"x": 8}', "{other}", "${b}", "{}", "{b} $(id)"]
    assert second.values == {"b": "16", "p": "{b} $(id)"}


@pytest.mark.parametrize(
    ("line", "is_scale"),
    [
        ("mpiexec -n {k} python job.py", True),
        ("torchrun --nproc-per-node={k} job.py", True),
        ("srun -N{k} ./job", True),
        ("mpiexec -n 2 python job.py -n {k}", False),
        ("mpiexec -n 2 job -n {k}", False),
        ("job -n {k}", False),
    ],
)
def test_a_launchers_count_is_the_scale(line, is_scale):
    assert bool(variants_of(line.split(), ["k=2,4"])[0].scale) == is_scale


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12.50", (12.5, 0.01)),
        ("1,234.5", (1234.5, 0.1)),
        ("1.5e-3", (0.0015, 0.0001)),
        ("7.25.", (7.25, 0.01)),
        *((bad, None) for bad in ("0", "-1", "nan", "1,5", "0,125", "1e999", "1.2.3", "")),
    ],
)
def test_numbers_as_jobs_print_them(text, expected):
    assert read_number(text) == (pytest.approx(expected) if expected else None)


def test_saved_pairs_of_format_1_open_and_others_are_refused(tmp_path):
    sample = ROOT / "tests" / "formats" / "compare-pairs-1.json"
    (runs,) = SavedPairs(sample, 1).variants
    assert [(pair.default.value, pair.tuned.value) for pair in runs.pairs] == [(10, 8)]
    assert (runs.failed("tuned"), runs.failed("default")) == (1, 0)
    for text in (sample.read_text().replace('"format": 1', '"format": 2'), "{", "[]"):
        (tmp_path / "pairs.json").write_text(text)
        with pytest.raises(InputError, match="Delete it"):
            SavedPairs(tmp_path / "pairs.json", 1)


def words_run_by(script, folder, **env):
    (folder / "autotune").write_text("#!/bin/sh\nshift 3\nprintf '%s\\0' \"$@\"\n")
    (folder / "autotune").chmod(0o755)
    env = {"PATH": f"{folder}:{os.defpath}", **env}
    said = subprocess.run(["sh", "-c", script], env=env, capture_output=True, check=True).stdout
    return said.decode().split("\0")[:-1]


@given(words=st.lists(st.text("a $'\"`\\\n;*(){}#é", max_size=8), min_size=1, max_size=4))
def test_the_script_runs_the_very_words(tmp_path_factory, words):
    assert words_run_by(launch_script(words, {}, None), tmp_path_factory.getbasetemp()) == words


@pytest.mark.parametrize(
    "line",
    [
        "job --api-key=swordfish",
        "job --hf_token swordfish --fast",
        "env WANDB_API_KEY=swordfish job",
        "mpiexec -genv DB_PASSWORD swordfish job",
        "job https://swordfish@example.org/data",
        "sh -c 'HF_TOKEN=swordfish job'",
        "sh -c 'job --password swordfish --fast'",
        """job '{"token": "swordfish"}'""",
    ],
)
def test_a_secret_becomes_a_variable(line, tmp_path):
    script = launch_script(shlex.split(line), {}, None)
    assert "swordfish" not in script
    assert words_run_by(script, tmp_path, SECRET_1="swordfish") == shlex.split(line)


def test_a_secret_variables_value_is_found_and_lookalikes_stay():
    command = [
        "job",
        "--tokenizer",
        "gpt2",
        "--max-tokens=512",
        "--monkey",
        "1",
        "-p",
        "swordfish",
    ]
    script = launch_script(command, {"HF_TOKEN": "swordfish"}, None)
    assert script.endswith(f'{" ".join(command[:-1])} "${{SECRET_1:?}}"\n')
