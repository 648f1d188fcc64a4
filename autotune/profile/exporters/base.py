"""What every export format takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from autotune.profile.model import Profile


@dataclass(frozen=True, kw_only=True)
class Request:
    profile: Profile
    nodes: int | None = None
    """The job's node count, where the user gave it."""
    container: str = "trainer"
    """The container that a pod patch changes."""


@dataclass(frozen=True, kw_only=True)
class Export:
    files: Mapping[str, bytes]
    warnings: list[str] = field(default_factory=list)
    """What was left out, and what whoever deploys it must know."""

    def text(self) -> str:
        return "".join(content.decode() for content in self.files.values())


@dataclass(frozen=True, kw_only=True)
class Exporter:
    backends: tuple[str, ...]
    render: Callable[[Request], Export]
    is_text: bool = True
    """Whether its files can go to standard output, one after the other."""
