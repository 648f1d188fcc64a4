"""The variables that bear on collectives, with secrets hidden."""

import re
from collections.abc import Mapping

RELEVANT = re.compile(
    r"(NCCL|TORCH_NCCL|OFI_NCCL|GLOO|FI|UCX|(OMPI|PRTE|PMIX)_MCA|MPIR_CVAR|MPI4PY|AUTOTUNE)_\w+"
    r"|CUDA_VISIBLE_DEVICES|LOADEDMODULES|SLURM_JOB_(ID|PARTITION|NODELIST)"
)
# Values are searched too: a list of variables to forward, or an address, can hold a secret.
_SECRET = re.compile(
    r"token|secret|passw|passphrase|(?<!p)key|cred|auth|cookie|precondition_transports|://[^/]*@"
    r"|env_list=.*=",
    re.IGNORECASE,
)


def shown(name: str, value: str) -> str:
    if _SECRET.search(f"{name}={value}"):
        return "(hidden)"
    return "".join(letter if letter.isprintable() else " " for letter in value)


def for_the_record(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: shown(name, environ[name]) for name in sorted(environ) if RELEVANT.fullmatch(name)
    }
