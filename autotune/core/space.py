"""Search spaces: the knobs of a library, with their values, versions and preconditions."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from autotune.core.cell import Cell, parse_collective
from autotune.core.config import Config
from autotune.core.system import version_tuple
from autotune.core.units import parse_size
from autotune.core.userfile import UserModel, as_list, checked_by, load_model

Size = Annotated[int, BeforeValidator(checked_by(lambda value: parse_size(str(value))))]
Collective = Annotated[str, BeforeValidator(checked_by(lambda name: parse_collective(str(name))))]


class Versioned(UserModel):
    since: str = "0"
    """The first version of the library that has it."""

    def is_in(self, library: str) -> bool:
        return version_tuple(library) >= version_tuple(self.since)


class Needs(UserModel):
    """Outside these the library fails, or silently runs another algorithm."""

    min_ranks: int = 2
    max_ranks: int | None = None
    ranks: Literal["any", "even", "power_of_two"] = "any"
    element_per_rank: bool = False

    def are_met(self, cell: Cell, element_bytes: int) -> bool:
        return (
            self.min_ranks <= cell.ranks <= (self.max_ranks or cell.ranks)
            and (self.ranks != "even" or cell.ranks % 2 == 0)
            and (self.ranks != "power_of_two" or cell.ranks.bit_count() == 1)
            and (not self.element_per_rank or cell.bytes >= cell.ranks * element_bytes)
        )


class Algorithm(Versioned):
    algorithm: str
    segment_bytes: Annotated[list[Size], BeforeValidator(as_list), Field(max_length=32)] = [0]
    """0 is unsegmented."""
    segment_per_rank: bool = False
    """The algorithm cuts each rank's share into segments, not the whole buffer."""
    fanout: Annotated[list[int], BeforeValidator(as_list), Field(max_length=32)] = [0]
    needs: Needs = Needs()
    hazards: Annotated[list[Literal["non_commutative"]], BeforeValidator(as_list)] = []

    def configs(self, cell: Cell, element_bytes: int) -> Iterator[Config]:
        """The settings of this algorithm that can run in a cell and differ from each other."""
        if not self.needs.are_met(cell, element_bytes):
            return
        span = cell.bytes // cell.ranks if self.segment_per_rank else cell.bytes
        # Thousands of tiny segments never win, and take very long to lose.
        segments = [size for size in self.segment_bytes if size == 0 or size < span <= 1024 * size]
        # A fan-out that reaches every rank at once is the linear algorithm.
        fanouts = [n for n in self.fanout if n < cell.ranks - 1]
        for segment, fanout in product(segments, fanouts):
            knobs = {"segment_bytes": segment, "fanout": fanout}
            yield Config({"algorithm": self.algorithm} | {k: v for k, v in knobs.items() if v})


class Space(UserModel):
    library: str
    per_call: dict[Collective, list[Algorithm]] = {}


def load_space(library: str, path: Path | None = None) -> Space:
    """The user's own search space, or the one that is shipped for a library."""
    package = Path(__file__).parent.parent
    # A wheel has the folder inside the package; a checkout has it at the top.
    shipped = (
        folder / "search_spaces" / f"{library}.yaml" for folder in (package, package.parent)
    )
    return load_model(Space, path or next(filter(Path.exists, shipped)), "search space")
