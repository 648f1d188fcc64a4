"""Ranks on this machine, started in each library's usual way."""

from autotune.launchers.base import Job
from autotune.launchers.mpiexec import Mpiexec
from autotune.launchers.torchrun import torchrun_command


class Local(Mpiexec):
    def command(self, job: Job) -> list[str]:
        if job.uses_torch and not self.hosts():
            return torchrun_command(self, job)
        return super().command(job)
