"""The pairs that a comparison has finished, saved so that the same command can go on from them."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from autotune.comparison.paired_runs import Reading, RunPair
from autotune.core.errors import InputError, os_error_as
from autotune.core.files import write_atomically

FORMAT = 1
ARMS = {"tuned": "with the profile", "default": "without the profile"}


class FailedRun(NamedTuple):
    arm: str
    """A key of `ARMS`."""
    problem: str


@dataclass
class VariantRuns:
    pairs: list[RunPair] = field(default_factory=list)
    failures: list[FailedRun] = field(default_factory=list)

    def failed(self, arm: str) -> int:
        return sum(failure.arm == arm for failure in self.failures)

    def tally(self) -> str:
        counts = (f"{self.failed(arm)} {words}" for arm, words in ARMS.items())
        return f"Failed runs: {', '.join(counts)}."


class SavedPairs:
    """One comparison's file. It holds numbers only, since a command may have secrets."""

    def __init__(self, path: Path, variants: int) -> None:
        self.path = path
        self.variants = _load(path) if path.exists() else [VariantRuns() for _ in range(variants)]

    @property
    def pairs(self) -> int:
        return sum(len(runs.pairs) for runs in self.variants)

    def save(self) -> None:
        if self.pairs:
            document = {"format": FORMAT, "variants": list(map(vars, self.variants))}
            with os_error_as(f"cannot write {self.path}", "Make room, and run this again."):
                write_atomically(self.path, json.dumps(document))

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()


def _load(path: Path) -> list[VariantRuns]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        document = json.loads(path.read_text())
        if document["format"] == FORMAT:
            return [
                VariantRuns(
                    [RunPair(*(Reading(*each) for each in pair)) for pair in entry["pairs"]],
                    [FailedRun(*failure) for failure in entry["failures"]],
                )
                for entry in document["variants"]
            ]
    raise InputError(f"{path} is damaged, or from a later version.", "Delete it to start over.")
