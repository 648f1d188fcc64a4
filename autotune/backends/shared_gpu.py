"""Several NCCL ranks on one GPU: each poses as a node, and they talk over loopback sockets."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping

LOOPBACK_ENV = {
    "AUTOTUNE_SHARE_GPU": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
_CONTROL = "nvidia-cuda-mps-control"
_LIMIT_S = 20


@contextlib.contextmanager
def private_mps(site: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Run an MPS daemon of our own, and give the variables that lead to it, or none.

    Without MPS the ranks take turns on the GPU, and every call costs a few time slices.
    """
    if "CUDA_MPS_PIPE_DIRECTORY" in site:
        yield {"CUDA_MPS_PIPE_DIRECTORY": site["CUDA_MPS_PIPE_DIRECTORY"]}
        return
    control = shutil.which(_CONTROL, path=site.get("PATH"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        env = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        if control is None or not _tell([control, "-d"], "", {**site, **env}):
            yield {}
            return
        try:
            yield env
        finally:
            _tell([control], "quit\n", {**site, **env})


def _tell(command: list[str], text: str, env: Mapping[str, str]) -> bool:
    # The daemon would hold a pipe open for as long as it lives.
    quiet = subprocess.DEVNULL
    try:
        done = subprocess.run(
            command, input=text, text=True, env=env, stdout=quiet, stderr=quiet, timeout=_LIMIT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
