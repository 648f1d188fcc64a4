"""The tracer gets into a container, and the image's own variables stay."""

import os
import subprocess

import pytest

from autotune.core.errors import InputError
from autotune.workloads.tracing.injection import ENTRY_SCRIPT, Variables, inject

VARIABLES = Variables({"FIXED": "1"}, {"PYTHONPATH": "/our tracer"}, {"PROFILER": "ours"})
SHOW = "sh", "-c", 'echo "$FIXED,$PYTHONPATH,$PROFILER"'
# It stands for each of the three: a variable gets in only by that runtime's own way.
MOCKED_RUNTIME = r"""#!/bin/bash
inside=(PATH="$PATH" $IN_IMAGE)
for name in ${!APPTAINERENV_@}; do inside+=("${name#*_}=${!name}"); done
while [[ $1 == -* || $1 == run || $1 == exec || $1 == image ]]; do
    case $1 in
        --env=*) inside+=("${1#*=}") ;;
        --container-env=*) names=${1#*=}; for n in ${names//,/ }; do inside+=("$n=${!n}"); done ;;
    esac
    shift
done
exec env -i "${inside[@]}" "$@"
"""
STARTS = ["srun --container-image=image", "docker run --rm image", "apptainer exec --nv image"]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("in_image", "seen"),
    [
        ("", "1,/our tracer,ours"),
        ("PYTHONPATH=/megatron PROFILER=comma", "1,/our tracer:/megatron,comma"),
    ],
)
def test_the_images_values_stay(tmp_path, start, in_image, seen):
    runtime, *options = start.split()
    (tmp_path / runtime).write_text(MOCKED_RUNTIME)
    (tmp_path / runtime).chmod(0o755)
    (tmp_path / ENTRY_SCRIPT).write_text(VARIABLES.entry_script())
    site = {"PATH": os.defpath, "PYTHONPATH": "/of/the/host", "IN_IMAGE": in_image}
    command = [str(tmp_path / runtime), *options, *SHOW]
    words, env, warnings = inject(command, site, VARIABLES, tmp_path)
    assert subprocess.check_output(words, env=site | env, text=True) == f"{seen}\n"
    assert not warnings
    assert any(word.startswith("--") and f"{tmp_path}" in word for word in words), "not mounted"


@pytest.mark.parametrize(
    ("line", "behind"),
    [
        ("srun -N2 apptainer exec a.sif ./job", "./job"),
        ("docker run -e A=1 image torchrun train.py", "torchrun"),
        ("PYXIS_CONTAINER_IMAGE=image srun python train.py", "python"),
    ],
)
def test_the_entry_script_stands_inside_the_image(tmp_path, line, behind):
    command = [word for word in line.split() if not word.startswith("PYXIS")]
    site = dict(word.split("=") for word in line.split() if word.startswith("PYXIS"))
    words = inject(command, site, VARIABLES, tmp_path).command
    assert words[words.index(str(tmp_path / ENTRY_SCRIPT)) + 1] == behind


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("docker run image --model big", "if the image sets PROFILER or PYTHONPATH, the job runs"),
        ("docker run --entrypoint serve image python", "if the image sets"),
        ("docker run -e PYTHONPATH=/a image", "if the image sets PROFILER, the job runs"),
        (
            "ssh node python train.py",
            "the tracer does not reach ranks behind ssh. Put `autotune",
        ),
        ("kubectl apply -f job.yaml", "the tracer does not reach ranks behind kubectl. Put"),
        ("env -i python train.py", "env -i drops the tracer's variables. Put `autotune trace`"),
        ("sh -c PYTHONPATH=/a;python", "sh -c sets PYTHONPATH, so the tracer will not apply. Put"),
    ],
)
def test_what_cannot_be_done_is_said(tmp_path, line, start):
    words, _, [warning] = inject(line.split(), {}, VARIABLES, tmp_path)
    assert warning.startswith(start) and "/bin/sh" not in words


def test_a_folder_that_cannot_be_mounted_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"docker cannot be given the ','.*a plainer --out"):
        inject(["docker", "run", "image", "python"], {}, VARIABLES, tmp_path / "a,b")
