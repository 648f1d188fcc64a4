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
# Its input ends when we do, by `kill -9` too, so the daemon never outlives the tuner.
_KEEPER = 'read -r _; echo quit | "$0"'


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
        if control is None or not _start_daemon(control, {**site, **env}):
            yield {}
            return
        keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, control],
            env={**site, **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the tuner.
        )
        try:
            yield env
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                keeper.communicate(timeout=_LIMIT_S)


def _start_daemon(control: str, env: Mapping[str, str]) -> bool:
    # The daemon would hold a pipe open for as long as it lives.
    quiet = subprocess.DEVNULL
    try:
        done = subprocess.run(
            [control, "-d"], env=env, stdin=quiet, stdout=quiet, stderr=quiet, timeout=_LIMIT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
