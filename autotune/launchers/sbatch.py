"""A job that is yet to be submitted. Once it runs, srun starts its ranks."""

from contextlib import suppress
from functools import cached_property

from autotune.core.errors import InputError
from autotune.launchers import slurm
from autotune.launchers.base import Job
from autotune.launchers.srun import Srun

OWN_JOB_VARIABLE = "AUTOTUNE_JOB_ID"
"""The batch script sets it, so that the tuner in it does not submit again."""
_NODES_UNLESS_KNOWN = 4096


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
