"""A job's command as a shell script that can be shared."""

import re
import shlex
from collections.abc import Mapping, Sequence

# Whole words only, so that --tokenizer and --max-tokens keep their values.
_NAME = (
    r"(?<![\w.-])[\w.-]*?(?<![a-z])(?:(?:api|access|auth|secret|hf)?(?:token|key)|secret"
    r"|pass(?:word|wd|phrase)?|credentials?|auth(?:orization)?|cookie)(?:[_-](?:id|value))?"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_SECRET_VALUE = re.compile(
    rf"(?:{_NAME}[\"']?\s*[=:]\s*|(?<!\S)(?=-){_NAME}\s+)(?:Bearer\s+)?"
    r"(?:\"([^\"]+)\"|'([^']+)'|([^\s\"']+))"
    r"|://([^/\s@]+)@|\b((?:hf_|sk-|ghp_|github_pat_)[\w-]{16,})",
    re.IGNORECASE,
)
_SHORTEST_KNOWN_SECRET = 8


def secret_spans(text: str, environ: Mapping[str, str]) -> list[tuple[int, int]]:
    """Values that are named like secrets, look like tokens, or are a secret variable's."""
    spans = [match.span(match.lastindex or 0) for match in _SECRET_VALUE.finditer(text)]
    for name, value in environ.items():
        if len(value) >= _SHORTEST_KNOWN_SECRET and _SECRET_NAME.fullmatch(name):
            spans += (match.span() for match in re.finditer(re.escape(value), text))
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def secrets_in(command: Sequence[str], environ: Mapping[str, str]) -> list[list[tuple[int, int]]]:
    """For each word, where its secrets are."""
    found = []
    for index, word in enumerate(command):
        before = list(command[max(index - 2, 0) : index])
        is_option = bool(before) and (before[-1].startswith("-") or before[0] in ("-genv", "-env"))
        is_value = is_option and _SECRET_NAME.fullmatch(before[-1]) and word[:2] != "--"
        # Spaces are part of the value of an assignment, unless the word is a shell's script.
        name, equals, value = word.partition("=")
        if is_value and word:
            found.append([(0, len(word))])
        elif value and _SECRET_NAME.fullmatch(name) and before[-1:] != ["-c"]:
            found.append([(len(name + equals), len(word))])
        else:
            found.append(secret_spans(word, environ))
    return found


def launch_script(command: Sequence[str], environ: Mapping[str, str], nodes: int | None) -> str:
    """Each secret becomes a variable that whoever runs the script has to set."""
    words, count = [], 0
    for word, spans in zip(command, secrets_in(command, environ), strict=True):
        quoted, done = "", 0
        for start, end in spans:
            count += 1
            quoted += shlex.quote(word[done:start]) if start > done else ""
            quoted, done = f'{quoted}"${{SECRET_{count}:?}}"', end
        words.append(quoted + (shlex.quote(word[done:]) if word[done:] or not spans else ""))
    options = f" --nodes {nodes}" if nodes else ""
    lines = [
        "#!/bin/sh",
        "# Run this from the job's own folder. AUTOTUNE_DISABLE=1 runs it without the profile.",
        *["# Secrets were left out. Set each SECRET_ variable below."] * bool(count),
        f'exec autotune run "$(dirname -- "$0")/profile.json"{options} -- \\',
        f"    {' '.join(words)}",
    ]
    return "\n".join(lines) + "\n"
