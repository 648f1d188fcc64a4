"""Refuse a command that only queues its job, where the job's end must be waited for."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from autotune.core.errors import InputError
from autotune.profile.launch.command_line import launcher_among_arguments, read_launch
from autotune.profile.launch.reach import script_of

# Each with the options by which it waits for the job's end.
_SUBMITTERS = {
    "sbatch": r"--wait|-[HOQsv]*W\S*",
    "qsub": r"-I|-sync|\S*block=true\S*",
    "bsub": r"-K|-I\w*",
}


def refuse_submission(
    command: Sequence[str], environ: Mapping[str, str], own_command: str, *, may_wait: bool
) -> None:
    """Refuse `sbatch` and its like, also behind a prefix or as all that a shell script launches.

    `own_command` is ours, as the remedy should spell it. With `may_wait`, a submission that waits
    for its job passes. That is of no use for timing: it counts the queue, and prints no output.
    """
    scripted = script_of(command, read_launch(command)).launches
    for launches in ([command], scripted):
        names = [_submitter(words, environ, may_wait) for words in launches]
        if names and all(names):
            remedy = f"Put `{own_command} --` in the batch script, in front of the job's launcher."
            if may_wait and names[0] == "sbatch":
                remedy += " Or use `sbatch --wait`."
            raise InputError(f"{names[0]} hands the job to a queue, so it was not run.", remedy)


def _submitter(words: Sequence[str], environ: Mapping[str, str], may_wait: bool) -> str | None:
    launch = read_launch(words)
    if launch.layer("remote shell", "login"):  # Their command may be one quoted word.
        words = " ".join(words).split()
    later = launcher_among_arguments(words, max(launch.end - 1, 0))
    for index in [layer.start for layer in launch.layers] + ([later] if later else []):
        name = os.path.basename(words[index])
        if name not in _SUBMITTERS:
            continue
        own = read_launch(words[index:])
        batch = own.layer("sbatch")
        options = words[index : index + own.end] if batch else words[index:]
        waits = any(re.fullmatch(_SUBMITTERS[name], word) for word in options)
        if batch and (batch.has("wait") or "SBATCH_WAIT" in {**environ, **launch.variables}):
            waits = True
        return None if waits and may_wait else name
    return None
