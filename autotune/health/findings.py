"""The findings of a diagnosis, and helpers that keep their text short."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.core.network import NetworkFault

_TO_FIX_FIRST = frozenset(
    {*NetworkFault, "single_rank", "wrong_results", "slow_nodes", "runs_disagree", "slow_network"}
)


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    message: str
    evidence: str
    """One sentence on each line."""
    advice: str = ""
    """The next thing to try."""
    tuning_advice: str = ""
    """Added to the advice, unless some finding blocks tuning."""
    is_alarm: bool = True
    """False for what merely describes a healthy system."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The same facts for programs, with nothing left out."""

    @property
    def blocks_tuning(self) -> bool:
        """Whether tuning would only fit itself to this fault."""
        return self.kind in _TO_FIX_FIRST

    def unconfirmed(self) -> "Finding":
        """The same as no alarm, for what was seen too seldom to be told from noise."""
        return replace(
            self,
            message=f"This may be noise: {self.message}",
            advice="Measure it again: it is an alarm only if it repeats.",
            tuning_advice="",
            is_alarm=False,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "message": self.message,
            "alarm": self.is_alarm,
            "evidence": self.evidence,
            "advice": self.advice,
            **self.details,
        }


def first_lines(lines: Sequence[str], most: int = 3) -> str:
    if len(lines) <= most + 1:
        return "\n".join(lines)
    return "\n".join([*lines[:most], f"And {len(lines) - most:,} more."])


def first_names(names: Iterable[str], most: int = 3) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > most + 1:
        distinct = [*distinct[:most], f"{len(distinct) - most:,} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))
