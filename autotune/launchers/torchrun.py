"""Ranks started by torchrun."""

from autotune.core.errors import InputError
from autotune.launchers.base import Job, Launcher


class Torchrun(Launcher):
    def max_nodes(self) -> int:
        return 1

    def command(self, job: Job) -> list[str]:
        if not job.uses_torch:
            raise InputError(
                f"torchrun cannot start {job.library} ranks. Choose another launcher."
            )
        return torchrun_command(self, job)


def torchrun_command(launcher: Launcher, job: Job, node_rank: int = 0) -> list[str]:
    """What one node runs."""
    return [
        *(launcher.python, "-m", "torch.distributed.run"),
        *("--nnodes", str(job.scale.nodes), "--node-rank", str(node_rank)),
        *("--nproc-per-node", str(job.scale.ranks // job.scale.nodes)),
        *("--master-addr", launcher.first_host(job), "--master-port", str(job.port)),
        *launcher.cluster.launcher_args,
        *job.arguments,
    ]
