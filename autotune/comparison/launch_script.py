"""A job's command as a shell script that can be shared."""

import shlex
from collections.abc import Mapping, Sequence

from autotune.core.secrets import secrets_in


def launch_script(command: Sequence[str], environ: Mapping[str, str], nodes: int | None) -> str:
    """Write the script. Each secret becomes a variable that whoever runs it has to set."""
    words, count = [], 0
    for word, spans in zip(command, secrets_in(command, environ), strict=True):
        quoted, done = "", 0
        for start, end in spans:
            count += 1
            quoted += shlex.quote(word[done:start]) if start > done else ""
            quoted, done = f'{quoted}"${{SECRET_{count}:?}}"', end
        words.append(quoted + (shlex.quote(word[done:]) if word[done:] or not spans else ""))
    options = f" --nodes {nodes}" if nodes else ""
    note = "# Secrets were left out. Set each SECRET_ variable below.\n" if count else ""
    return (
        "#!/bin/sh\n"
        "# Run this from the job's own folder. AUTOTUNE_DISABLE=1 runs it without the profile.\n"
        f'{note}exec autotune run "$(dirname -- "$0")/profile.json"{options} -- \\\n'
        f"    {' '.join(words)}\n"
    )
