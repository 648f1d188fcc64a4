"""Several NCCL ranks on one GPU: each poses as a node, and they talk over loopback sockets."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping

from autotune.backends.dispatch import Services
from autotune.core.errors import AutotuneError
from autotune.core.programs import ask
from autotune.launchers.process import cleaning_up

LOOPBACK_ENV = {
    "AUTOTUNE_SHARE_GPU": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
_CONTROL = "nvidia-cuda-mps-control"
_LIMIT_S = 20
# A plain `quit` would wait for ever for a server that is stuck.
_QUIT = 'echo quit -t 5 | "$0"'


class _Daemon(Services):
    def __init__(self, control: str, site: Mapping[str, str], folder: str) -> None:
        super().__init__(CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
        self._control, self.own_env = control, {**site, **self}
        self.quit_command = ["/bin/sh", "-c", _QUIT, control]
        if "CUDA_VISIBLE_DEVICES" in site:
            # MPS numbers the daemon's GPUs from 0 for its clients.
            self["CUDA_VISIBLE_DEVICES"] = "0"

    def start(self) -> bool:
        # The daemon would hold a pipe open for as long as it lives.
        quiet = subprocess.DEVNULL
        try:
            done = subprocess.run(
                [self._control, "-d"],
                env=self.own_env,
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                timeout=_LIMIT_S,
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        return done.returncode == 0

    def restart(self) -> None:
        """Restart MPS, whose state is undefined after a client ended with work in flight."""
        ask(self.quit_command, limit_s=_LIMIT_S, env=self.own_env)
        if not self.start():
            raise AutotuneError(
                "MPS did not start again after ranks were killed. Check the GPU with nvidia-smi, "
                "then repeat the command to resume."
            )


@contextlib.contextmanager
def private_mps(site: Mapping[str, str]) -> Iterator[Services]:
    """Run an MPS daemon of our own, and give the variables that lead to it, or none.

    Without MPS the ranks take turns on the GPU, and every call costs a few time slices.
    """
    if "CUDA_MPS_PIPE_DIRECTORY" in site:
        yield Services(CUDA_MPS_PIPE_DIRECTORY=site["CUDA_MPS_PIPE_DIRECTORY"])
        return
    control = shutil.which(_CONTROL, path=site.get("PATH"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if control is None or not (daemon := _Daemon(control, site, folder)).start():
            yield Services()
            return
        with cleaning_up(daemon.quit_command, daemon.own_env, _LIMIT_S):
            yield daemon
