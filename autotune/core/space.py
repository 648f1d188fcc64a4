"""Search spaces: the knobs of a library, with their values, versions and preconditions."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from autotune.core.cell import Cell, parse_collective
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.system import version_tuple
from autotune.core.units import parse_size
from autotune.core.userfile import UserModel, as_list, checked_by, load_model

_LEAST_BYTES_PER_CHANNEL = 2048
Size = Annotated[
    int, Field(lt=2**31), BeforeValidator(checked_by(lambda size: parse_size(str(size))))
]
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
    max_nodes: int | None = None
    ranks: Literal["any", "even", "power_of_two"] = "any"
    element_per_rank: bool = False

    def are_met(self, cell: Cell, element_bytes: int) -> bool:
        return (
            self.min_ranks <= cell.ranks <= (self.max_ranks or cell.ranks)
            and cell.nodes <= (self.max_nodes or cell.nodes)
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
    fanout: Annotated[
        list[Annotated[int, Field(ge=0, le=32)]], BeforeValidator(as_list), Field(max_length=32)
    ] = [0]
    protocol: Annotated[list[str], BeforeValidator(as_list)] = []
    channels: Annotated[list[Annotated[int, Field(ge=0, le=64)]], BeforeValidator(as_list)] = [0]
    """0 leaves the count to NCCL."""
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
        # NCCL spreads a small message over fewer channels than it is allowed.
        channels = [
            n for n in self.channels if n <= 1 or n * _LEAST_BYTES_PER_CHANNEL <= cell.bytes
        ]
        for values in product(segments, fanouts, self.protocol or [""], channels):
            knobs: dict[str, Any] = dict(
                zip(("segment_bytes", "fanout", "protocol", "channels"), values, strict=True)
            )
            yield Config({"algorithm": self.algorithm} | {k: v for k, v in knobs.items() if v})


class LaunchKnob(Versioned):
    """An environment variable. Leaving it unset is always among its values."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    values: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1, max_length=32)]
    when: Annotated[list[str], BeforeValidator(as_list)] = []
    """Features that the run must have for the knob to matter, such as `infiniband`."""
    at_most: str | None = None
    """Another knob that this one may not exceed."""
    unlocks_rules: bool = False
    """Rules work only with it, so it is judged together with the best per-call choices."""


class Space(UserModel):
    library: str
    per_call: dict[Collective, list[Algorithm]] = {}
    launch: list[LaunchKnob] = []

    @field_validator("per_call", mode="before")
    @classmethod
    def _name_each_collective_once(cls, listed: Any) -> Any:
        with suppress(InputError):  # An unknown name gets its own error, with its line.
            if isinstance(listed, dict) and len(set(map(parse_collective, listed))) < len(listed):
                raise ValueError("a collective is listed under two names. Keep one.")
        return listed


def load_space(library: str, path: Path | None = None) -> Space:
    """The user's own search space, or the one that is shipped for a library."""
    package = Path(__file__).parent.parent
    # A wheel has the folder inside the package; a checkout has it at the top.
    shipped = (
        folder / "search_spaces" / f"{library}.yaml" for folder in (package, package.parent)
    )
    return load_model(Space, path or next(filter(Path.exists, shipped)), "search space")
