"""Search spaces: the knobs of a library, with their values, versions and preconditions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from autotune.core.cell import Cell, parse_collective, plain
from autotune.core.config import Config, Value
from autotune.core.constraint import Constraint
from autotune.core.errors import InputError, not_known
from autotune.core.library import LIBRARIES
from autotune.core.system import version_tuple
from autotune.core.units import parse_size
from autotune.core.userfile import (
    PlacedError,
    UserModel,
    VariableValue,
    as_list,
    checked_by,
    load_model,
    read_yaml,
)

Size = Annotated[
    int, Field(lt=2**31), BeforeValidator(checked_by(lambda size: parse_size(str(size))))
]
Collective = Annotated[str, BeforeValidator(checked_by(lambda name: parse_collective(str(name))))]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_LIST = BeforeValidator(as_list)


class Versioned(UserModel):
    since: str = "0"
    """The first version of the library that has it."""
    when: Annotated[list[str], _LIST] = []
    """Features that the run must have for it to matter, such as `infiniband`."""

    def is_in(self, library: str) -> bool:
        return version_tuple(library) >= version_tuple(self.since)


class Needs(UserModel):
    """Outside these the library fails, or silently runs another algorithm."""

    min_ranks: int = 2
    max_ranks: int | None = None
    max_nodes: int | None = None
    max_ranks_per_node: int | None = None
    ranks: Literal["any", "even", "power_of_two"] = "any"
    element_per_rank: bool = False
    """The buffer must hold at least one element for each rank."""

    def are_met(self, cell: Cell, element_bytes: int) -> bool:
        return (
            self.min_ranks <= cell.ranks <= (self.max_ranks or cell.ranks)
            and cell.nodes <= (self.max_nodes or cell.nodes)
            and cell.ranks <= cell.nodes * (self.max_ranks_per_node or cell.ranks)
            and (self.ranks != "even" or cell.ranks % 2 == 0)
            and (self.ranks != "power_of_two" or cell.ranks.bit_count() == 1)
            and (not self.element_per_rank or cell.bytes >= cell.ranks * element_bytes)
        )


class PerCallKnob(UserModel):
    """A knob that algorithms may list values for. A value of 0 leaves it to the library."""

    type: Literal["name", "count", "size"]
    most: int = 32
    """The largest count."""
    most_segments: int | None = None
    """Try a size only where it cuts the buffer into 2 to this many segments."""
    fewer_than_peers: bool = False
    """Try a count only if it is below the number of other ranks."""
    bytes_each: int = 0
    """Try a count above 1 only if the buffer has this many bytes for each."""
    only_where_listed: bool = False
    """Never predict it for an algorithm that lists no values for it."""
    with_algorithm: bool = False
    """It and the algorithm are one choice, so `--knobs` takes either for both."""

    def suits(self, value: Value, cell: Cell, segment_per_rank: bool) -> bool:
        if isinstance(value, str) or value == 0:
            return True
        span = cell.bytes // cell.ranks if segment_per_rank else cell.bytes
        return (
            (not self.most_segments or value < span <= self.most_segments * value)
            and (not self.fewer_than_peers or value < cell.ranks - 1)
            and (value == 1 or value * self.bytes_each <= cell.bytes)
        )

    def field(self) -> tuple[Any, list[int]]:
        """The type and the default of an entry's list of values."""
        if self.type == "name":
            return Annotated[list[str], _LIST], []
        if self.type == "size":
            return Annotated[list[Size], _LIST, Field(max_length=32)], [0]
        count: Any = Annotated[int, Field(ge=0, le=self.most)]
        return Annotated[list[count], _LIST, Field(max_length=self.most + 1)], [0]


class SpaceEntry(Versioned):
    """An algorithm. Each of the library's knobs is a further key, with the values to try."""

    algorithm: str
    """The library's name for it. One that the installed library lacks is skipped with a note."""
    segment_per_rank: bool = False
    """The algorithm cuts each rank's share into segments, not the whole buffer."""
    needs: Needs = Needs()
    hazards: Annotated[list[Literal["non_commutative"]], _LIST] = []
    """Calls that it gets wrong. With `non_commutative` it needs `assume_commutative`."""

    def values(self, knob: str) -> list[Value]:
        listed: list[Value] = getattr(self, knob, [])
        return listed


class LaunchKnob(Versioned):
    """An environment variable. Leaving it unset is always among its values."""

    name: VariableName
    values: Annotated[list[VariableValue], _LIST, Field(min_length=1, max_length=32)]
    """The values to try. The last is tried first."""
    also: dict[VariableValue, dict[VariableName, VariableValue]] = {}
    """By value, the further variables that are set with it. Together they are one knob."""
    collective: Collective | None = None
    """The one collective that it acts on. A launch then tries a value for each at once."""
    at_most: str | None = None
    """Another knob that this one may not exceed. Both take whole numbers."""
    unlocks_rules: bool = False
    """Rules need its last value, so that is judged together with the best per-call choices."""

    @model_validator(mode="after")
    def _accompany_only_listed_values(self) -> Self:
        for value, others in self.also.items():
            if value not in self.values:
                raise PlacedError(not_known("value", value, self.values), "also", value)
            if self.name in others:
                message = f'{self.name} is this knob itself. Give its value under "values" only.'
                raise PlacedError(message, "also", value)
        return self

    def setting(self, value: str) -> dict[str, str]:
        """The variables that one of its values sets."""
        return {self.name: value, **self.also.get(value, {})}

    def first_non_integer(self) -> str | None:
        return next((v for v in self.values if not re.fullmatch(r"\s*[-+]?\d{1,99}\s*", v)), None)


class SpaceConstraint(UserModel):
    """`times` the smallest of some variables may not exceed another, whoever sets them.

    No environment that breaks it is launched. A variable that nobody sets limits nothing, unless
    it is `at_most` and autotune knows its default.
    """

    smallest_of: Annotated[list[VariableName], _LIST, Field(min_length=1)]
    at_most: VariableName
    times: Annotated[int, Field(ge=1)] = 1
    otherwise: str = "it breaks a constraint of the search space"
    """What happens otherwise. It ends the reason that is given for skipping a value."""

    def parsed(self) -> Constraint:
        return Constraint(tuple(self.smallest_of), self.at_most, self.times, self.otherwise)


class Space(UserModel):
    library: str
    knobs: dict[str, PerCallKnob] = {}
    """The library's per-call knobs. One that is left out is as in the shipped space."""
    per_call: dict[Collective, list[SpaceEntry]] = {}
    launch: list[LaunchKnob] = []
    """The launch knobs."""
    constraints: list[SpaceConstraint] = []
    """Limits between launch knobs. Those that protect the library's data always hold besides."""

    @field_validator("per_call", mode="before")
    @classmethod
    def _name_each_collective_once(cls, listed: Any) -> Any:
        with suppress(InputError):  # An unknown name gets its own error, with its line.
            if isinstance(listed, dict) and len(set(map(parse_collective, listed))) < len(listed):
                raise ValueError("a collective is listed under two names. Keep one.")
        return listed

    @field_validator("launch")
    @classmethod
    def _compare_only_numbers(cls, knobs: list[LaunchKnob]) -> list[LaunchKnob]:
        names = {knob.name for knob in knobs}
        compared = {n for k in knobs if k.at_most in names for n in (k.name, k.at_most)}
        for index, knob in enumerate(knobs):
            if knob.name in compared and (value := knob.first_non_integer()) is not None:
                message = f'"at_most" compares {knob.name}, so "{value}" must be a whole number.'
                raise PlacedError(f"{message} Write it in digits alone.", index, "values")
        return knobs

    def entries(self, collective: str) -> list[SpaceEntry]:
        """An average has the algorithms of its sum, unless it lists its own."""
        return self.per_call.get(collective, self.per_call.get(plain(collective), []))

    def configs(self, entry: SpaceEntry, cell: Cell, element_bytes: int) -> Iterator[Config]:
        """Yield the configurations of an entry that can run in a cell and are worth trying."""
        if not entry.needs.are_met(cell, element_bytes):
            return
        choices = []
        for name, knob in self.knobs.items():
            listed = entry.values(name) or ([""] if knob.type == "name" else [])
            choices.append([v for v in listed if knob.suits(v, cell, entry.segment_per_rank)])
        for values in product(*choices):
            chosen = {name: value for name, value in zip(self.knobs, values, strict=True) if value}
            yield Config({"algorithm": entry.algorithm, **chosen})

    def permits(self, config: Config, cell: Cell, element_bytes: int) -> bool:
        """Whether a configuration meets its algorithm's preconditions, if those are listed.

        Its values need not be listed, since they may come from another space.
        """
        listed = self.entries(cell.collective)
        entries = [entry for entry in listed if entry.algorithm == config.get("algorithm")]
        return not entries or any(
            entry.needs.are_met(cell, element_bytes)
            and all(
                knob.suits(config[name], cell, entry.segment_per_rank)
                and (any(entry.values(name)) or not knob.only_where_listed)
                for name, knob in self.knobs.items()
                if config.get(name)
            )
            for entry in entries
        )


def knobs_in(env: Config, knobs: Sequence[LaunchKnob]) -> list[Config]:
    """An environment's knobs, each with the variables that are set with its value."""
    companions = {knob.name: knob.also.get(str(env.get(knob.name)), {}) for knob in knobs}
    return [
        Config({name: value, **companions.get(name, {})})
        for name, value in env.items()
        if not any(name in others for others in companions.values())
    ]


def space_model(knobs: Mapping[str, PerCallKnob], **fields: Any) -> type[Space]:
    """Build the model of a search space whose entries take these knobs and no others."""
    values: dict[str, Any] = {name: knob.field() for name, knob in knobs.items()}
    entry: Any = create_model("Entry", __base__=SpaceEntry, __doc__=SpaceEntry.__doc__, **values)
    per_call: Any = dict[Collective, list[entry]], Field({}, description="Algorithms to try.")
    return create_model("Space", __base__=Space, per_call=per_call, **fields)


def load_space(library: str, path: Path | None = None) -> Space:
    """Read the user's own search space, or the one that is shipped for a library."""

    def check_library(name: str) -> str:
        if name.strip().lower() != library:
            raise ValueError(f"this search space is for {name}. Give one for {library}.")
        return library

    knobs = per_call_knobs(library)
    model = space_model(knobs, library=(Annotated[str, AfterValidator(check_library)], ...))
    space = load_model(model, path or shipped_path(library), "search space")
    return space.model_copy(update={"knobs": {n: space.knobs.get(n, k) for n, k in knobs.items()}})


def per_call_knobs(library: str) -> dict[str, PerCallKnob]:
    return _declared_knobs(shipped_path(library))


@cache
def _declared_knobs(path: Path) -> dict[str, PerCallKnob]:
    declared = read_yaml(path, "search space")[0].get("knobs", {})
    return {name: PerCallKnob.model_validate(knob) for name, knob in declared.items()}


def shipped_path(library: str) -> Path:
    """Find `space.yaml` in the library's package, or else its file in `search_spaces`."""
    own = Path(import_module(LIBRARIES[library]).__path__[0], "space.yaml")
    package = Path(__file__).parents[1]
    # A wheel has the folder inside the package; a checkout has it at the top.
    ours = (folder / "search_spaces" / f"{library}.yaml" for folder in (package, package.parent))
    return next(filter(Path.exists, (own, *ours)), own)
