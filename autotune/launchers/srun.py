"""Ranks started by srun, in or outside containers, now or in a job yet to be submitted."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from autotune.core.errors import InputError
from autotune.core.library import traits_of
from autotune.launchers import slurm
from autotune.launchers.base import Job, Launcher
from autotune.launchers.cluster import Container
from autotune.profile.launch.command import forwarding

OWN_JOB_VARIABLE = "AUTOTUNE_JOB_ID"
"""The batch script sets it, so that the tuner in it does not submit again."""
_NODES_UNLESS_KNOWN = 4096


class Srun(Launcher):
    def hosts(self) -> list[str]:
        return self._allocated

    def command(self, job: Job) -> list[str]:
        nodes, ranks = job.scale.nodes, job.scale.ranks
        gpus = self.cluster.gpus_per_node
        command = [
            *("srun", f"--nodes={nodes}", f"--ntasks={ranks}"),
            f"--ntasks-per-node={ranks // nodes}",
            self.nodelist(job),
            *([f"--gpus-per-node={gpus}"] if gpus else []),
            f"--mpi={traits_of(job.library).pmi}",
            # A step that was ended holds its resources for a while, and the next would wait.
            *("--distribution=block", "--kill-on-bad-exit=1", "--overlap"),
            *srun_options(self.cluster.container, job),
            *self.cluster.launcher_args,
            *command_prefix(self.cluster.container, job),
            self.python,
            *job.arguments,
        ]
        return forwarding(command, list(self._for_srun(job)), self.site)

    def environment(self, job: Job) -> dict[str, str]:
        return {**self.site, **self._for_srun(job)}

    def _for_srun(self, job: Job) -> dict[str, str]:
        variables = self.variables(job)
        return variables | prefixed_variables(self.cluster.container, variables)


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


class Sbatch(Srun):
    is_submitted_later = True

    def hosts(self) -> list[str]:
        return [f"<node{number}>" for number in range(1, self._partition_size + 1)]

    def seconds_left(self) -> float | None:
        return self.cluster.time_limit_s()

    def environment(self, job: Job) -> dict[str, str]:
        """Refuse, since only a real launch asks for this."""
        raise InputError(
            "this cluster's jobs are submitted with sbatch, which only the command `autotune "
            'tune` does. Use that, or run this inside salloc or sbatch with "launcher: slurm".'
        )

    @cached_property
    def _partition_size(self) -> int:
        """Count the partition's nodes, or guess: a plan can be made where Slurm is absent."""
        chosen = [f"--partition={self.cluster.partition}"] if self.cluster.partition else []
        with suppress(InputError):
            listed = slurm.ask(
                ["sinfo", "--noheader", "--Node", "--format=%N", *chosen], self.site
            )
            return len(set(listed.split())) or _NODES_UNLESS_KNOWN
        return _NODES_UNLESS_KNOWN
