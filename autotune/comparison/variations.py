"""`--vary`: the variants of a command to compare, and their scale and batch size."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.core.errors import InputError
from autotune.profile.launch.command_line import read_launch

MAX_VARIANTS = 64
_NAME = r"[A-Za-z_][\w-]*"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({_NAME})\}}")  # ${name} is a shell's.
_SCALE = re.compile(
    r"(n|num[_-])?(ranks|nodes|gpus|procs?|tasks|devices)([_-]per[_-]node)?|np|scale"
    r"|world([_-]size)?",
    re.IGNORECASE,
)
_SCALE_OPTION = re.compile(r"--(?:nnodes|nproc[_-]per[_-]node|num_processes)[ =](\S+)")
_BATCH = re.compile(r"(global[_-])?batch([_-]size)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Variant:
    values: Mapping[str, str]
    command: list[str]
    scale: Mapping[str, float]
    """The values that count ranks or nodes."""
    batch: float | None

    @property
    def size(self) -> float:
        return math.prod(self.scale.values())

    @property
    def others(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name not in self.scale}

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())


def variants_of(command: Sequence[str], variations: Sequence[str]) -> list[Variant]:
    """Every combination, with `{name}` replaced inside each word. No shell is involved."""
    choices = _choices(variations)
    used = {name for word in command for name in _PLACEHOLDER.findall(word)}
    for name in choices:
        if name not in used:
            raise InputError(
                f"--vary {name} changes nothing, since the command has no {{{name}}}. "
                "Write that where the value goes."
            )
    if (count := math.prod(map(len, choices.values()))) > MAX_VARIANTS:
        raise InputError(
            f"--vary gives {count:,} settings, and the limit is {MAX_VARIANTS}. Vary less."
        )
    numeric = [name for name, values in choices.items() if all(map(_is_count, values))]
    scales = [name for name in numeric if _is_scale(name, command)]
    batch = next(filter(_BATCH.fullmatch, numeric), None)
    combinations = (
        dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values())
    )
    return [
        Variant(
            values=values,
            command=[_substituted(word, values) for word in command],
            scale={name: float(values[name]) for name in scales},
            batch=float(values[batch]) if batch else None,
        )
        for values in combinations
    ]


def _substituted(word: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), word)


def _choices(variations: Sequence[str]) -> dict[str, list[str]]:
    choices: dict[str, list[str]] = {}
    for text in variations:
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not re.fullmatch(_NAME, name) or not all(values):
            raise InputError(f'--vary "{text[:80]}" is not a name and values. Write: batch=8,16')
        if name in choices or len(set(values)) < len(values):
            raise InputError(f"--vary {name} or one of its values is given twice. Keep one.")
        choices[name] = values
    return choices


def _is_count(value: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,11}", value))


def _is_scale(name: str, command: Sequence[str]) -> bool:
    """Whether a value counts ranks or nodes, by its name or as a launcher's option."""
    counts = [
        value
        for program in read_launch(command).programs
        for option in program.options
        if option.name in ("n", "N") or _SCALE.fullmatch(option.name)
        for value in option.values
    ]
    counts += _SCALE_OPTION.findall(" ".join(command))
    return bool(_SCALE.fullmatch(name)) or f"{{{name}}}" in counts
