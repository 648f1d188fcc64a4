"""What srun needs to start ranks in an image, under pyxis or Apptainer."""

import os
from collections.abc import Mapping

from autotune.core.errors import InputError
from autotune.core.library import traits_of
from autotune.launchers.base import Job
from autotune.launchers.cluster import Container


def srun_options(container: Container | None, job: Job) -> list[str]:
    if container is None or container.runtime != "pyxis":
        return []
    return [
        f"--container-image={container.image}",
        f"--container-mounts={_mounts(container, job)}",
    ]


def command_prefix(container: Container | None, job: Job) -> list[str]:
    """The words between srun's options and the image's Python."""
    if container is None or container.runtime != "apptainer":
        return []
    gpus = ["--nv"] if traits_of(job.library).on_gpus else []
    # Without --no-eval, the variables' values would go through a shell.
    options = ["--no-eval", *gpus, "--bind", _mounts(container, job)]
    return ["apptainer", "exec", *options, container.image]


def prefixed_variables(
    container: Container | None, variables: Mapping[str, str]
) -> dict[str, str]:
    """Repeat our variables with the prefix that makes Apptainer prefer them to the image's."""
    if container is None or container.runtime != "apptainer":
        return {}
    return {f"APPTAINERENV_{name}": value for name, value in variables.items()}


def _mounts(container: Container, job: Job) -> str:
    ours = dict.fromkeys(os.path.dirname(word) for word in job.arguments if os.path.isabs(word))
    for folder in ours:
        if "," in folder or ":" in folder:
            raise InputError(
                f'{folder} cannot be mounted in a container. Choose an --out without "," or ":".'
            )
    theirs = [mount if ":" in mount else f"{mount}:{mount}" for mount in container.mounts]
    return ",".join([*theirs, *(f"{folder}:{folder}" for folder in ours)])
