"""The ways in which a rule can break a correct program. Each library's `Target` lists its own."""

from collections.abc import Callable
from typing import NamedTuple

from autotune.core.config import Config


class Use(NamedTuple):
    """What decides whether a rule is safe."""

    collective: str
    ranks: int
    config: Config
    library: str = ""
    """As in a fingerprint, such as `openmpi-4.1.4`. Empty if the version is not known."""


class Hazard(NamedTuple):
    applies: Callable[[Use], bool]
    harm: str
    """Completes "these rules ..."."""
    assumption: str | None = None
    """The spec key by which users say that their programs are not affected, if there is one."""

    @property
    def option(self) -> str | None:
        return self.assumption and f"--{self.assumption.replace('_', '-')}"


def mixed_types(applies: Callable[[Use], bool]) -> Hazard:
    """MPI asks only for equal type signatures: one rank may pass a row, another its elements."""
    harm = "can abort, hang or give wrong data unless a call has one datatype on all sides"
    return Hazard(applies, harm, "assume_matching_types")
