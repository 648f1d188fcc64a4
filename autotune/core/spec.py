"""The spec: what to tune. It says nothing of how to launch, so it travels between sites."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, WrapValidator, model_validator

from autotune.core.cell import MAX_RANKS
from autotune.core.errors import InputError
from autotune.core.library import LIBRARIES, traits_of
from autotune.core.space import Collective
from autotune.core.system import DTYPE_BYTES
from autotune.core.units import Sizes, parse_duration_s
from autotune.core.userfile import (
    PlacedError,
    UserModel,
    as_list,
    checked_by,
    load_model,
    one_of,
    validate,
)

SHAPES = ("job", "node", "rail")
GPU_OPTIONS = ("dtype", "max_channels", "shapes", "share_gpu", "device")
SAMPLER_NAMES = ("model", "tpe", "random", "exhaustive", "gp", "nsgaii", "qmc")
MOST_SCALES = 16_384
KEEP_LEVELS = ("full", "statistics", "minimal", "summary", "none")


def _sizes(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    Sizes(text)
    return text


def _seconds(value: Any) -> float:
    return parse_duration_s(str(value))


def _launch_seconds(value: Any) -> float:
    return 0.0 if re.fullmatch(r"0(\.0*)?s?", str(value).strip()) else _seconds(value)


def _fraction(value: Any) -> Any:
    text = str(value).strip()
    try:
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        fraction = -1
    if not 0 <= fraction < 1:
        raise ValueError(f'"{text}" is not a share below 100%. Write it like 3% or 0.03.')
    return fraction


def _list_or_range(value: Any, checked_list: Callable[[Any], list[int]]) -> Sequence[int]:
    """Read `2,8` as a list, and `2:8` as a range that includes both ends."""
    if isinstance(value, range) and value and value.step == 1:
        value = f"{value[0]}:{value[-1]}"
    parts = as_list(value)
    if not isinstance(parts, list | tuple) or not any(":" in str(part) for part in parts):
        return list(checked_list(parts))
    text = ",".join(map(str, parts))
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*:\s*([0-9]{1,9})\s*", text)):
        raise ValueError(f'"{text[:60]}" is no list or range of counts. Write 2,8 or 2:64.')
    first, last = checked_list(list(match.groups()))
    if first > last:
        raise ValueError(f'"{text}" ends before it starts. Write {last}:{first}.')
    if last - first >= MOST_SCALES:
        raise ValueError(f'"{text}" has over {MOST_SCALES:,} counts. Split the run.')
    return range(first, last + 1)


def counts_text(counts: Sequence[int]) -> str:
    """Write counts as `--nodes` and `--ranks` take them."""
    return f"{counts[0]}:{counts[-1]}" if isinstance(counts, range) else ",".join(map(str, counts))


_LIST = BeforeValidator(as_list)
_OR_RANGE = WrapValidator(_list_or_range)
_RANGE_AS_TEXT = PlainSerializer(lambda c: counts_text(c) if isinstance(c, range) else c)
Fraction = Annotated[float, BeforeValidator(_fraction)]


class Spec(UserModel):
    """What to tune. Whatever is left out is chosen to suit the machine."""

    backend: Annotated[str, BeforeValidator(one_of("backend", LIBRARIES))] | None = None
    """The library. Default: `nccl` with torch and two GPUs, or where the cluster file implies
    GPUs, and otherwise the MPI that is found."""
    collectives: Annotated[list[Collective], _LIST] = []
    """Default: all. The names that end in `_avg` are NCCL's averages."""
    sizes: Annotated[str, BeforeValidator(checked_by(_sizes))] | None = None
    """Whole-buffer sizes and ranges, such as `1KiB,3MiB` or `32B:16MiB`: at most 256, each below
    8 GiB. Default: `8B,64B:16MiB`, and on GPUs `1KiB:1GiB`."""
    ranks: Annotated[
        Sequence[Annotated[int, Field(ge=2, le=MAX_RANKS)]], _OR_RANGE, _RANGE_AS_TEXT
    ] = []
    """Ranks in all, not per node: a list, or a range such as `2:48`."""
    nodes: Annotated[
        Sequence[Annotated[int, Field(ge=1, le=MAX_RANKS)]], _OR_RANGE, _RANGE_AS_TEXT
    ] = []
    """A list of the counts to measure, or a range such as `2:64` to serve every count in it."""
    workload: Annotated[list[Path], _LIST] = []
    """Traces, logs or lists whose exact sizes and groups are tuned, weighted by their time."""
    under_load: bool = False
    """Time each collective together with concurrent compute."""
    budget: Annotated[float, BeforeValidator(checked_by(_seconds))] = 60.0
    """The most time to take, confirmation included, such as `90s`, `10m` or `2h`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes the order of measurements, and a replay's noise."""
    sampler: Annotated[str, BeforeValidator(one_of("sampler", SAMPLER_NAMES))] = Field(
        default="model", exclude=True
    )
    """What chooses the pairs to measure."""
    strategy: Annotated[str, BeforeValidator(one_of("strategy", SAMPLER_NAMES))] = "model"
    """Another name for `sampler`."""
    one_at_a_time: bool = False
    """Run no launches side by side, for a fabric on which jobs disturb each other."""
    margin: Fraction = 0.03
    """The least gain worth a rule."""
    knobs: Annotated[list[str], _LIST] = []
    """Search only these, such as `algorithm` or `UCX_MAX_RNDV_RAILS`. One that the library lacks
    is skipped with a note."""
    allow_slower: bool = False
    """Keep launch knobs that gain overall although they make some cells clearly slower."""
    start_from: Path | None = None
    """An earlier run folder of the same library, which guides the search. The option is --from."""
    assume_commutative: bool = False
    """Allow algorithms that are wrong for non-commutative operations."""
    assume_matching_counts: bool = False
    """Allow rules for gather and scatter that need the true send count on all ranks."""
    assume_matching_types: bool = False
    """Allow rules that need one datatype on all sides of a call."""
    assume_builtin_ops: bool = False
    """Allow launch knobs that are safe only if every reduction is one of MPI's own."""
    keep_reductions: bool = False
    """Leave reducing collectives alone, since another algorithm changes floating-point sums."""
    dtype: Annotated[str, BeforeValidator(one_of("dtype", list(DTYPE_BYTES)))] = "float32"
    """GPUs: the element type."""
    max_channels: Annotated[int, Field(ge=1, le=64)] | None = None
    """GPUs: the most channels, and so SMs, that a rule or launch knob may take from compute."""
    shapes: Annotated[list[Annotated[str, BeforeValidator(one_of("shape", SHAPES))]], _LIST] = [
        "job"
    ]
    """GPUs: the whole job, the ranks of one node, or concurrent groups of one rank per node."""
    share_gpu: bool = False
    """GPUs: run all ranks on one GPU, over loopback."""
    device: Annotated[str, BeforeValidator(one_of("device", ("gpu", "cpu")))] = "gpu"
    """GPUs: `cpu` rehearses a run on gloo."""
    space: Path | None = None
    """A search space to use in place of the shipped one."""
    replay: Path | None = None
    """A landscape to answer from, in place of a live library."""
    launch_cost: Annotated[float, BeforeValidator(checked_by(_launch_seconds))] = 0.0
    """Replay: what each launch is charged, such as `30s`."""
    keep: Annotated[str, BeforeValidator(one_of("keep level", KEEP_LEVELS))] = "minimal"
    """Raw data to store: `full` (every rank and call), `statistics` (each call's minimum, median,
    mean and maximum), `minimal` (each call's maximum), `summary` (quartiles) or `none` (the
    measurements are deleted when the run is finished)."""

    @model_validator(mode="after")
    def _join_sampler_and_strategy(self) -> "Spec":
        """Give both keys one value. A run folder stores it as `strategy`."""
        keys = {"sampler", "strategy"}
        names = {getattr(self, key) for key in keys & self.model_fields_set}
        if len(names) > 1:
            text = f'"{self.sampler}" contradicts the strategy "{self.strategy}". Give only one.'
            raise PlacedError(text, "sampler")
        if names:
            self.__dict__.update(dict.fromkeys(keys, names.pop()))
            self.model_fields_set.update(keys)
        return self

    @property
    def has_range(self) -> bool:
        """Whether the tuner chooses which of the scales to measure, and bridges the others."""
        return isinstance(self.nodes, range) or isinstance(self.ranks, range)

    def check_options_suit(self, library: str) -> None:
        if (keys := self.gpu_options()) and not traits_of(library).on_gpus:
            titles = " and ".join(t.title for t in map(traits_of, LIBRARIES) if t.on_gpus)
            option = f"--{keys[0].replace('_', '-')}"
            raise InputError(f"{option} is for {titles}.", f"Leave it out for {library}.")

    def assumptions(self) -> tuple[str, ...]:
        """The keys by which the user has vouched for their programs."""
        return tuple(key for key, value in self if key.startswith("assume_") and value)

    def gpu_options(self) -> list[str]:
        """The keys in use that only a library on GPUs can follow."""
        return [key for key in GPU_OPTIONS if getattr(self, key) != Spec.model_fields[key].default]


def build_spec(
    path: Path | None, settings: Mapping[str, Any], name_of: Callable[[str], str]
) -> Spec:
    """Build a spec from a file, from settings, or both. `name_of` names a setting in errors."""
    spec = Spec()
    if path:
        spec = load_model(Spec, path, "spec")
        relative = {
            key: path.parent / value.expanduser() for key, value in spec if isinstance(value, Path)
        }
        workload = [path.parent / file.expanduser() for file in spec.workload]
        spec = spec.model_copy(update=relative | ({"workload": workload} if workload else {}))
    given = validate(Spec, settings, lambda place: name_of(str(place[0])))
    return spec.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})
