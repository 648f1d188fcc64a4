"""Ranks started by srun, inside a Slurm allocation."""

from autotune.core.library import traits_of
from autotune.launchers import container
from autotune.launchers.base import Job, Launcher
from autotune.profile.launch.command import forwarding


class Srun(Launcher):
    def hosts(self) -> list[str]:
        return self._allocated

    def command(self, job: Job) -> list[str]:
        nodes, ranks = job.scale.nodes, job.scale.ranks
        gpus = self.cluster.gpus_per_node
        command = [
            *("srun", f"--nodes={nodes}", f"--ntasks={ranks}"),
            f"--ntasks-per-node={ranks // nodes}",
            f"--nodelist={','.join(self.hosts()[:nodes])}",
            *([f"--gpus-per-node={gpus}"] if gpus else []),
            f"--mpi={traits_of(job.library).pmi}",
            # A step that was ended holds its resources for a while, and the next would wait.
            *("--distribution=block", "--kill-on-bad-exit=1", "--overlap"),
            *container.srun_options(self.cluster.container, job),
            *self.cluster.launcher_args,
            *container.command_prefix(self.cluster.container, job),
            self.python,
            *job.arguments,
        ]
        return forwarding(command, list(self._for_srun(job)), self.site)

    def environment(self, job: Job) -> dict[str, str]:
        return {**self.site, **self._for_srun(job)}

    def _for_srun(self, job: Job) -> dict[str, str]:
        variables = self.variables(job)
        return variables | container.prefixed_variables(self.cluster.container, variables)
