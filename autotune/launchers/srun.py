"""Ranks started by srun, in or outside containers, now or in a job yet to be submitted."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from autotune.core.cell import Scale
from autotune.core.errors import InputError
from autotune.core.library import traits_of
from autotune.launchers import container, slurm
from autotune.launchers.base import Job, Launcher
from autotune.launchers.process import cleaning_up
from autotune.profile.launch.command import forwarding

OWN_JOB_VARIABLE = "AUTOTUNE_JOB_ID"
"""The batch script sets it, so that the tuner in it does not submit again."""
_NODES_UNLESS_KNOWN = 4096
_REMOVAL_S = 20.0


class Srun(Launcher):
    _container_name: str | None = None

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
            f"--mpi={self._pmi(job)}",
            # A step that was ended holds its resources for a while, and the next would wait.
            *("--distribution=block", "--kill-on-bad-exit=1", "--overlap"),
            *self._binding(job),
            *container.srun_options(self.cluster.container, job, self._container_name),
            *self.cluster.launcher_args,
            *container.command_prefix(self.cluster.container, job),
            self.python,
            *job.arguments,
        ]
        # Names matter under --export=NONE, and in a container, whose own paths have to stay.
        names = self._for_srun(job) if self.cluster.container else self.for_other_hosts(job)
        return forwarding(command, list(names), self.site)

    def _pmi(self, job: Job) -> str:
        """The site's plugin, which its MPI was built for, unless the library cannot use it."""
        own = traits_of(job.library).pmi
        if own == "none" or (sites := self._sites_pmi) in ("", "none"):
            return own
        # Where the default is for another MPI, jobs that need PMIx ask for it.
        return own if own == "pmix" and not sites.startswith(own) else sites

    @cached_property
    def _sites_pmi(self) -> str:
        return slurm.default_mpi(self.site)

    def explain_split_job(self) -> str:
        return (
            "The MPI that mpi4py loads does not understand srun's --mpi. Name another plugin of "
            '`srun --mpi=list` in "launcher_args", or set MPI4PY_LIBMPI to the site\'s library.'
        )

    def _binding(self, job: Job) -> list[str]:
        if self._has("--cpu-bind", "--cpu_bind", "--hint") or "SLURM_CPU_BIND" in self.cluster.env:
            return []
        if job.uses_torch:
            return ["--cpu-bind=none"]  # One core is too little for NCCL's and torch's threads.
        # A step that we run in has left its own mask in SLURM_CPU_BIND.
        is_chosen = "SLURM_CPU_BIND" in self.site and "SLURM_CPU_BIND_TYPE" not in self.site
        if is_chosen or "SLURM_HINT" in self.site or self.cluster.loopback:
            return []
        return ["--cpu-bind=cores"]  # Unasked, srun binds only tasks that fill a node.

    def _has(self, *options: str) -> bool:
        return any(word.startswith(options) for word in self.cluster.launcher_args)

    def environment(self, job: Job) -> dict[str, str]:
        return super().environment(job) | self._for_srun(job)

    def _for_srun(self, job: Job) -> dict[str, str]:
        variables = self.variables(job)
        return variables | container.prefixed_variables(self.cluster.container, variables)

    @contextmanager
    def prepared(
        self, library: str, limit_s: float, is_stopped: Callable[[], bool]
    ) -> Iterator[None]:
        """Unpack the image once on every node, and take its variables for the site's.

        No launch then creates a container, so none that is killed can leave half of one. A
        --container-name in `launcher_args` is used instead of ours, and that container is kept.
        """
        with ExitStack() as stack:
            if self.cluster.container:
                nodes, prefixes = self.max_nodes(), traits_of(library).variable_prefixes
                show = ["-c", container.SHOW_VARIABLES, *prefixes]
                job = Job(library=library, scale=Scale(nodes=nodes, ranks=nodes), arguments=show)
                env = self.environment(job)
                if self.cluster.container.runtime == "pyxis" and not self._has("--container-name"):
                    stack.enter_context(self._named_container(nodes, env))
                found = container.first_start(self.command(job), env, limit_s, is_stopped)
                self.from_image |= dict(found.items() - self.site.items())
                self.site |= found
            yield

    @contextmanager
    def _named_container(self, nodes: int, env: dict[str, str]) -> Iterator[None]:
        """Name a container for the run, so that pyxis keeps it, and remove it at the end."""
        job_id = self.site.get("SLURM_JOB_ID", "")
        name = self._container_name = f"{job_id}_autotune_{secrets.token_hex(4)}"
        srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        srun += ["--mpi=none", "--overlap"]
        with cleaning_up([*srun, *container.removal(name, job_id)], env, _REMOVAL_S):
            yield


class Sbatch(Srun):
    is_submitted_later = True

    def hosts(self) -> list[str]:
        return [f"<node{number}>" for number in range(1, self._partition_size + 1)]

    def seconds_left(self) -> float | None:
        return self.cluster.time_limit_s()

    def environment(self, job: Job) -> dict[str, str]:
        """Refuse to launch, since the job has not been submitted."""
        raise InputError(
            "this cluster's jobs are submitted with sbatch, which only `autotune tune` and "
            '`bench` do. Run this inside salloc or sbatch with "launcher: slurm".'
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
