"""The variables that bear on collectives, with secrets hidden."""

import re
from collections.abc import Mapping

from autotune.core.secrets import redacted

RELEVANT = re.compile(
    r"(NCCL|TORCH_NCCL|OFI_NCCL|GLOO|FI|UCX|(OMPI|PRTE|PMIX)_MCA|MPIR_CVAR|MPI4PY|AUTOTUNE)_\w+"
    r"|CUDA_VISIBLE_DEVICES|LOADEDMODULES|SLURM_JOB_(ID|PARTITION|NODELIST)"
)


def for_the_record(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: redacted(name, environ[name]) for name in sorted(environ) if RELEVANT.fullmatch(name)
    }
