"""What a diagnosis says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    message: str
    evidence: str
    """One sentence on each line."""
    advice: str = ""
    """The next thing to try."""
    is_alarm: bool = True
    """False for what merely describes a healthy system."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The same facts for programs."""

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "message": self.message,
            "alarm": self.is_alarm,
            "evidence": self.evidence,
            "advice": self.advice,
            **self.details,
        }
