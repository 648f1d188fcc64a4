"""The script that sbatch is given."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.core.errors import InputError
from autotune.launchers import slurm
from autotune.launchers.cluster import Cluster
from autotune.launchers.srun import OWN_JOB_VARIABLE

JOB_NAME = "autotune"
LOG_NAME = "slurm-%j.out"
# So long before the time limit, the job gets SIGUSR1 and stops with what is confirmed.
_WARNING_S = 90
# Slurm may send the warning a minute early, and the tuner has to start and write its report.
_MARGIN_S = 300


def limit_s(cluster: Cluster, budget_s: float) -> int:
    """The job's time limit, rounded up to whole minutes as Slurm counts it."""
    return 60 * math.ceil((cluster.time_limit_s() or budget_s + _MARGIN_S) / 60)


def batch_script(
    cluster: Cluster,
    command: Sequence[str],
    *,
    nodes: int,
    ranks_per_node: int,
    budget_s: float,
    folder: Path,
    cwd: Path,
) -> str:
    """Write the script. The site's variables can be secrets, so they stay in the cluster file."""
    if "\\" in str(folder):
        raise InputError(f"Slurm cannot write a log into {folder}. Choose an --out without a \\.")
    limit = limit_s(cluster, budget_s)
    options = {
        "job-name": JOB_NAME,
        "account": cluster.account,
        "partition": cluster.partition,
        "qos": cluster.qos,
        "nodes": nodes,
        "ntasks-per-node": ranks_per_node,
        "gpus-per-node": cluster.gpus_per_node,
        "time": slurm.format_time(limit),
        # "B:" sends it to the script, which the tuner replaces, and not to the ranks.
        "signal": f"B:USR1@{min(_WARNING_S, limit // 4)}",
        "chdir": folder,
        "output": Path(str(folder).replace("%", "%%"), LOG_NAME),
        "open-mode": "append",
    }
    directives = [f"--{name}={_quoted(str(value))}" for name, value in options.items() if value]
    # Another job on the same nodes would disturb the times.
    shares = any(re.match(r"-s$|--oversubscribe|--exclusive", w) for w in cluster.sbatch_args)
    if not shares:
        directives.append("--exclusive")
    if cluster.sbatch_args:
        directives.append(" ".join(map(_quoted, cluster.sbatch_args)))
    return "\n".join(
        [
            "#!/bin/sh",
            *(f"#SBATCH {directive}" for directive in directives),
            "",
            f'export {OWN_JOB_VARIABLE}="$SLURM_JOB_ID"',
            f"cd {shlex.quote(str(cwd))} || exit",
            f"exec {shlex.join(command)}",
            "",
        ]
    )


def sbatch_command(script: str, path: Path) -> list[str]:
    """Repeat the script's directives as options: SBATCH_ variables beat only the former."""
    header = script.partition("\n\n")[0].split("\n")[1:]
    options = [word for line in header for word in shlex.split(line)[1:]]
    return ["sbatch", "--parsable", *options, str(path)]


def sbatch_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Keep the site's defaults, but none that would repeat the job, wait, or split its log."""
    unfit = ("SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_ERROR")
    return {name: value for name, value in environ.items() if name not in unfit}


def _quoted(text: str) -> str:
    """Quote a word by sbatch's own rules, in which a backslash works inside any quotes."""
    if re.search(r"[\r\n]", text):
        raise InputError(f"{text!r} has a line break, which sbatch cannot read. Rename it.")
    return text if shlex.quote(text) == text else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
