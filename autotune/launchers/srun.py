"""Ranks started by srun, inside a Slurm allocation."""

import subprocess
from functools import cached_property

from autotune.core.errors import InputError
from autotune.launchers.base import Job, Launcher
from autotune.profile.command import forwarding

# The process manager interface that each MPI expects from Slurm.
_INTERFACES = {"openmpi": "pmix", "mpich": "pmi2"}


class Srun(Launcher):
    def hosts(self) -> list[str]:
        return self._allocated

    @cached_property
    def _allocated(self) -> list[str]:
        if "SLURM_JOB_NODELIST" not in self.site:
            raise InputError("srun needs an allocation. Run this inside salloc or sbatch.")
        command = ["scontrol", "show", "hostnames", self.site["SLURM_JOB_NODELIST"]]
        try:
            listed = subprocess.run(
                command, env=self.site, capture_output=True, text=True, timeout=30
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"cannot run scontrol ({error}). Put Slurm on the PATH.") from None
        return listed.stdout.split()

    def command(self, job: Job) -> list[str]:
        nodes, ranks = job.scale.nodes, job.scale.ranks
        command = [
            *(
                "srun",
                f"--nodes={nodes}",
                f"--ntasks={ranks}",
                f"--ntasks-per-node={ranks // nodes}",
            ),
            f"--nodelist={','.join(self.hosts()[:nodes])}",
            f"--mpi={_INTERFACES.get(job.library, 'none')}",
            *("--distribution=block", "--kill-on-bad-exit=1"),
            *self.cluster.launcher_args,
            self.python,
            *job.arguments,
        ]
        return forwarding(command, list(self.variables(job)), self.site)
