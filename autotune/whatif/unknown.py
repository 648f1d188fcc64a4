"""A figure that the input cannot give."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unknown:
    reason: str
