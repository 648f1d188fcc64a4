"""CCL-Bench's workload card: the model, the data and the hardware behind a trace."""

import copy
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from autotune.core.errors import InputError
from autotune.core.userfile import read_yaml

_SCALES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_DEGREES = ("dp_replicate", "dp_shard", "tp", "pp", "cp", "ep", "pp_mb")
_OPEN = ("", "none", "n/a", "na", "unknown")
_PLACEHOLDER = re.compile(r"(tb[adc]|to ?do|fixme|xxx+|[?.-]+|<.*>)\.?", re.IGNORECASE)


def _number(text: str) -> float:
    digits = re.sub(r"(?<=\d)[,_ ](?=\d{3}(?!\d))", "", text.lower())
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) ?([kmbt]?)", digits)
    if not match or not math.isfinite(number := float(match[1]) * _SCALES[match[2]]):
        raise ValueError("a number, such as 400 or 8.03e9")
    return number


def _whole(text: str, least: int = 0) -> int:
    number = _number(text)
    if not least <= number < 2**53 or not math.isclose(number, round(number), rel_tol=1e-12):
        raise ValueError(f"a whole number of {least} or more")
    return round(number)


def _keyword(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().rstrip(".")


_count = partial(_whole, least=1)
_MODEL, _ARCH, _DATA = "workload.model", "workload.model.model_arch", "workload.data"
_DEVICE, _LIBRARY = "workload.hardware.xpu_spec", "Model-executor.communication_library"
_RATES = "workload.hardware.network_topo.bandwidth_gbps"
_PLAN = "Model-executor.model_plan_parallelization"


def _at(place: str, parse: Callable[[str], Any]) -> Any:
    """Declare a field that holds the one value at a dotted place in the file."""
    return field(default=None, metadata={"place": place, "parse": parse})


@dataclass(frozen=True, kw_only=True)
class Card:
    """The fields of a card. None is a field that it leaves empty."""

    description: str | None = _at("description", str)
    parameters: int | None = _at(f"{_ARCH}.num_params", _count)
    active_parameters: int | None = _at(f"{_ARCH}.num_params_active", _whole)
    """Those that one token passes through, in a mixture of experts."""
    embedding_parameters: int | None = _at(f"{_ARCH}.num_params_embedding", _whole)
    layers: int | None = _at(f"{_ARCH}.num_layers", _count)
    heads: int | None = _at(f"{_ARCH}.num_heads", _whole)
    head_dim: int | None = _at(f"{_ARCH}.head_dim", _whole)
    precision: str | None = _at(f"{_MODEL}.precision", _keyword)
    """In the card's words, in lower case, such as `bf16`."""
    phase: str | None = _at(f"{_MODEL}.phase", _keyword)
    iterations: int | None = _at(f"{_MODEL}.iteration", _whole)
    batch_size: int | None = _at(f"{_DATA}.batch_size", _count)
    """Over all devices."""
    sequence_length: int | None = _at(f"{_DATA}.seq_len", _count)
    device_model: str | None = _at(f"{_DEVICE}.model", str)
    devices: int | None = _at(f"{_DEVICE}.total_count", _count)
    devices_per_node: int | None = _at(f"{_DEVICE}.count_per_node", _count)
    scale_out_gbps: float | None = None
    scale_up_gbps: float | None = None
    parallelism: Mapping[str, int] = field(default_factory=dict)
    """Degrees by the card's names: dp_replicate, dp_shard, tp, pp, cp, ep, pp_mb."""
    library: str | None = _at(f"{_LIBRARY}.name", str)
    library_version: str | None = _at(f"{_LIBRARY}.version", str)
    library_env: Mapping[str, str] = field(default_factory=dict)
    trace_kinds: tuple[str, ...] = ()
    document: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The whole file, so that writing the card loses nothing."""

    @property
    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(_placeholder_notes(self.document)))
        if _is_moe(self.document) and not self.active_parameters:
            notes.append(
                "The card says moe but has no num_params_active, so the MFU counts every expert "
                "for every token and is too high."
            )
        if self.phase and self.phase != "inference" and "train" not in self.phase:
            notes.append(
                f'The card\'s phase is "{self.phase[:40]}", which counts as training. '
                'For a forward pass alone, write "inference".'
            )
        return notes


_SCALARS = {each.name: each.metadata for each in fields(Card) if each.metadata}
_BLANK = """
version: 1
description:
hf_url:
trace_url:
workload:
  model:
    {phase, moe, granularity, model_family, precision, epochs, iteration,
     model_arch: {num_params, num_params_embedding, num_layers, num_heads, head_dim}}
  data: {batch_size, seq_len, dataset}
  hardware:
    network_topo: {topology, bandwidth_gbps}
    xpu_spec: {type, model, total_count, count_per_node}
    driver_version:
Model-executor:
  framework: {name, compiler_tool_selection}
  model_plan_parallelization: {dp_replicate, dp_shard, tp, pp, cp, ep, pp_mb}
  communication_library: {name, version, env}
  protocol_selection:
metric_source: {traces, metrics_specific_trace}
"""


def load_card(path: Path) -> Card:
    data, root = read_yaml(path, "workload card")
    if root is None or not isinstance(data, dict) or _key(data, "workload") not in data:
        raise InputError(
            f'{path} has no "workload:" section, so it is no workload card. Check the path.'
        )
    try:
        return _card(_Loader("").construct_document(root))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: a card holds only plain values.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def card_yaml(card: Card) -> str:
    """The card as CCL-Bench writes it. What was read and not changed stays as it was."""
    document = copy.deepcopy(dict(card.document)) or yaml.safe_load(_BLANK)
    before = _by_place(_card(document))
    for place, value in _by_place(card).items():
        if value != before[place]:
            _put(document, place, value)
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _is_moe(document: Mapping[str, Any]) -> bool:
    return str(_get(document, f"{_MODEL}.moe")).lower() in ("true", "yes")


def _by_place(card: Card) -> dict[str, object]:
    return {
        **{at["place"]: getattr(card, name) for name, at in _SCALARS.items()},
        _RATES: [card.scale_out_gbps, card.scale_up_gbps],
        **{f"{_PLAN}.{name}": card.parallelism.get(name) for name in _DEGREES},
        f"{_LIBRARY}.env": dict(card.library_env),
        "metric_source.traces": list(card.trace_kinds),
    }


def _card(document: Mapping[str, Any]) -> Card:
    def read(place: str, parse: Callable[[str], Any]) -> Any:
        return _parse(_get(document, place), place, parse)

    values = {name: read(**at) for name, at in _SCALARS.items()}
    _is_moe(document)  # A key that is given twice is refused here, with the file's name.
    if values["parameters"] and (values["embedding_parameters"] or 0) > values["parameters"]:
        raise ValueError(
            "num_params_embedding is above num_params, which includes it. Check both."
        )
    rates = [_parse(rate, _RATES, _number) or None for rate in _listed(_get(document, _RATES))]
    scale_out, scale_up = [*rates, None, None][:2]
    degrees = {name: read(f"{_PLAN}.{name}", _whole) for name in _DEGREES}
    env, kinds = _get(document, f"{_LIBRARY}.env"), _get(document, "metric_source.traces")
    return Card(
        **values,
        scale_out_gbps=scale_out,
        scale_up_gbps=scale_up,
        parallelism={name: degree for name, degree in degrees.items() if degree},
        library_env={str(k): str(v) for k, v in env.items() if v is not None}
        if isinstance(env, dict)
        else {},
        trace_kinds=tuple(str(kind) for kind in _listed(kinds) if not _is_placeholder(kind)),
        document=document,
    )


def _parse(value: object, place: str, parse: Callable[[str], Any]) -> Any:
    if isinstance(value, dict | list):
        raise ValueError(f"{place} holds several values. Give it one, or null.")
    text = str(value).strip()
    try:
        return None if text.lower() in _OPEN or _is_placeholder(text) else parse(text)
    except ValueError as error:
        raise ValueError(f'{place} is "{text[:40]}". Make it {error}, or null.') from None


def _is_placeholder(value: object) -> bool:
    return isinstance(value, str) and bool(_PLACEHOLDER.fullmatch(value.strip()))


def _placeholder_notes(section: Mapping[str, Any]) -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _placeholder_notes(value)
        for text in filter(_is_placeholder, _listed(value)):
            yield f'The card has "{text[:40]}" for {key}, so that is unknown.'


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _key(section: Mapping[str, Any], name: str) -> str:
    """The section's own spelling of a key."""

    def letters(key: object) -> str:
        return re.sub(r"[\s_-]", "", str(key).lower())

    alike = [key for key in section if letters(key) == letters(name)]
    if len(alike) > 1:
        raise ValueError(f'"{name}" is given twice. Keep one.')
    return alike[0] if alike else name


def _get(document: Mapping[str, Any], place: str) -> Any:
    value: Any = document
    for part in place.split("."):
        if value is None or _is_placeholder(value):
            return None
        if not isinstance(value, Mapping):
            raise ValueError(f'the section above {place} has no keys. Write it as "{part}: ...".')
        value = value.get(_key(value, part))
    return value


def _put(document: dict[str, Any], place: str, value: object) -> None:
    *sections, last = place.split(".")
    for part in sections:
        key = _key(document, part)
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[_key(document, last)] = value


@dataclass(frozen=True)
class _Verbatim:
    """A number, date or flag as it was typed: YAML would turn version 2.20 into 2.2."""

    tag: str
    text: str

    def __str__(self) -> str:
        return self.text


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


for _type in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(
        f"tag:yaml.org,2002:{_type}", lambda _, node: _Verbatim(node.tag, str(node.value))
    )
_Dumper.add_representer(_Verbatim, lambda dumper, v: dumper.represent_scalar(v.tag, v.text))
