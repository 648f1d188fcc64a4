"""Read and write `profile.json`."""

from __future__ import annotations

import json
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, asdict, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from autotune.core.cell import AVERAGE_OF, AVERAGED, MAX_RANKS, Cell, Scale, parse_collective
from autotune.core.compat import pairwise
from autotune.core.config import Config, Value
from autotune.core.domains import Domains
from autotune.core.errors import InputError, not_known
from autotune.core.files import read_text, write_atomically
from autotune.core.gain import Gain
from autotune.core.library import LIBRARIES, OTHER
from autotune.core.startup_cache import remembered
from autotune.core.system import CAVEATS, CONDITIONS, DTYPE_BYTES, as_conditions
from autotune.core.text import printable
from autotune.core.units import MAX_BYTES
from autotune.profile.bridges import MOST_BRIDGED_RULES
from autotune.profile.model import (
    ASSUMPTIONS,
    HEAPS,
    RULE_KEYS,
    Bridge,
    Cost,
    PredictedGain,
    Profile,
    Rule,
)
from autotune.profile.scale_range import ScaleRange, span_document
from autotune.profile.side_effects import SideEffects
from autotune.profile.target import target_of

FORMAT = 3
FILE_NAME = "profile.json"
MAX_FILE_BYTES = 16 * 2**20
_LEAST_CACHED_BYTES = 2**14
_OPTIONAL_KEYS = (
    *("env", "rules", "evidence", "side_effects", "uniform"),
    *("fingerprint", "conditions", "assumptions", "labels", "cost"),
    *("scale_range", "bridges"),
)
_KEYS_SINCE_FORMAT_2 = ("assumptions", "side_effects", "scale_range", "bridges")
_RULE_EVIDENCE_KEYS = ("measured_bytes", "checked_bytes", "gains_only_in")
_NOTE_KEYS = ("$schema", "comment")
_TYPE_NAMES = {str: "text", list: "a list", dict: "an object", bool: "true or false"}
_Numbers = TypeVar("_Numbers", Gain, PredictedGain, Cost)


def load_profile(path: str | os.PathLike[str]) -> Profile:
    """Read and check a profile, given its file or the run folder that holds it."""
    file = Path(path) / FILE_NAME if os.path.isdir(path) else Path(path)
    if not file.exists() and os.path.isfile(os.path.join(path, "run.json")):
        raise InputError(
            f"{path} is a run without a profile.",
            "A bench, verify or phases run has none, and a tune writes one only when it ends: "
            f"see `autotune status {path}`. If a tune or import run has lost its profile, "
            f"rebuild it with: autotune report {path}",
        )
    text = read_text(file, "profile", MAX_FILE_BYTES)
    try:
        with _at(file):
            profile = replace(_parsed(text), path=file)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file}, line {error.lineno}: not valid JSON ({_why_not_json(error)}). "
            "Correct it, or give the profile.json that `autotune tune` wrote."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{file} is not a profile. Check the path.") from None
    # A replay keeps the landscape's names, which are checked only if they are ever deployed.
    if profile.backend in LIBRARIES and "replayed" not in profile.labels:
        target_of(profile)
    return profile


def _why_not_json(error: json.JSONDecodeError) -> str:
    """Name the usual slips of a hand edit, for which the parser says only what it expected."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        return 'it has no comments, so put a note under the key "comment"'
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "a comma before the closing bracket"
    return error.msg


def _parsed(text: str) -> Profile:
    def parse() -> Profile:
        return _profile(json.loads(text, object_pairs_hook=_object))

    if len(text) < _LEAST_CACHED_BYTES:
        return parse()
    import pickle

    return remembered("profile", text, parse, pickle)


def save_profile(profile: Profile, path: Path) -> Profile:
    write_atomically(path, to_json(profile))
    return replace(profile, path=path)


def to_json(profile: Profile) -> str:
    document: dict[str, Any] = {
        "format": FORMAT,
        "backend": profile.backend,
        "labels": list(profile.labels),
        "fingerprint": dict(profile.fingerprint),
        "conditions": dict(profile.conditions) or None,
        "assumptions": list(profile.assumptions) or None,
        "cost": profile.cost and profile.cost.document(),
        "scale_range": profile.scale_range and span_document(*profile.scale_range),
        "env": dict(profile.env),
        "evidence": profile.env_gain and asdict(profile.env_gain),
        "side_effects": profile.side_effects and _side_effects_document(profile.side_effects),
        "uniform": {name: dict(config) for name, config in profile.uniform.items()} or None,
        "rules": [_rule_document(rule) for rule in profile.rules],
        "bridges": [] if profile.bridges else None,
    }
    document = {key: value for key, value in document.items() if value is not None}
    if not _needs_format_3(profile):
        document["format"] = 1 if _suits_format_1(document) else 2
    # A range has hundreds of bridges, so each gets one line.
    lines = ",\n".join(f"    {json.dumps(_bridge_document(bridge))}" for bridge in profile.bridges)
    text = json.dumps(document, indent=2)
    return text.replace('\n  "bridges": []', f'\n  "bridges": [\n{lines}\n  ]') + "\n"


def _needs_format_3(profile: Profile) -> bool:
    choices: list[Rule | Bridge] = [*profile.rules, *profile.bridges]
    slower = profile.side_effects.slower if profile.side_effects else ()
    return any(
        each.only_sums or each.collective in AVERAGED or "chunk_percent" in each.config
        for each in choices
    ) or any(cell.collective in AVERAGED for cell, _ in slower)


def _suits_format_1(document: dict[str, Any]) -> bool:
    """Whether a release that reads only format 1 knows every key."""
    evidence = {key for rule in document["rules"] for key in rule.get("evidence", ())}
    return (
        document.keys().isdisjoint(_KEYS_SINCE_FORMAT_2)
        and evidence.isdisjoint(("checked_bytes", "gains_only_in"))
        and "node_hours" not in document.get("cost", ())
    )


def _bridge_document(bridge: Bridge) -> dict[str, Any]:
    document = {
        "collective": bridge.collective,
        **bridge.scales.document(),
        "min_bytes": bridge.min_bytes,
        "max_bytes": bridge.max_bytes,
        "config": dict(bridge.config),
        "only_sums": bridge.only_sums or None,
        "between": bridge.between and span_document(*bridge.between),
        "checked_at": [asdict(scale) for scale in bridge.checked_at] or None,
    }
    return {key: value for key, value in document.items() if value is not None}


def _side_effects_document(found: SideEffects) -> dict[str, Any]:
    return {
        "screened": found.screened,
        "unscreened": found.unscreened,
        **({"mean": asdict(found.mean)} if found.mean else {}),
        "slower": [asdict(cell) | {"evidence": asdict(gain)} for cell, gain in found.slower],
    }


def _rule_document(rule: Rule) -> dict[str, Any]:
    document = rule.document()
    if rule.gain:
        document["evidence"] = asdict(rule.gain) | {"measured_bytes": list(rule.measured_bytes)}
        if rule.checked_bytes:
            document["evidence"]["checked_bytes"] = list(rule.checked_bytes)
        if rule.gains_only_in:
            document["evidence"]["gains_only_in"] = rule.gains_only_in
    if rule.predicted:
        document["predicted"] = asdict(rule.predicted)
    return document


@contextmanager
def _at(place: object) -> Iterator[None]:
    """Say where in the file an error is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {printable(error)}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f'"{key}" is given twice. Keep one.')
    return merged


def _profile(document: Any) -> Profile:
    if not isinstance(document, dict) or "format" not in document:
        raise InputError('not a profile. One starts like {"format": 1, "backend": "nccl", ...}.')
    if _whole(document, "format", 1, MAX_BYTES) > FORMAT:
        raise InputError(f"format {document['format']} is newer than this release. Upgrade it.")
    _check_keys(document, ("format", "backend"), _OPTIONAL_KEYS)
    uniform, fingerprint = _typed(document, "uniform", dict), _typed(document, "fingerprint", dict)
    return Profile(
        backend=_known("backend", _typed(document, "backend", str), (*LIBRARIES, OTHER)),
        rules=_rules(_typed(document, "rules", list)),
        bridges=_bridges(_typed(document, "bridges", list)),
        scale_range=_span_at(document, "scale_range"),
        env=_env(_typed(document, "env", dict)),
        env_gain=_numbers(document, "evidence", Gain),
        side_effects=_side_effects(document.get("side_effects")),
        fingerprint=_fingerprint(fingerprint),
        uniform={parse_collective(name): _config(_typed(uniform, name, dict)) for name in uniform},
        conditions=_conditions(_typed(document, "conditions", dict)),
        assumptions=tuple(
            _known("assumption", key, ASSUMPTIONS) for key in _typed(document, "assumptions", list)
        ),
        labels=tuple(_known("label", name, CAVEATS) for name in _typed(document, "labels", list)),
        cost=_numbers(document, "cost", Cost),
    )


def _fingerprint(document: dict[str, str]) -> dict[str, str]:
    fingerprint = {printable(key): printable(value) for key, value in document.items()}
    with _at('"fingerprint"'):
        Domains.of(fingerprint)
    return fingerprint


def _side_effects(document: Any) -> SideEffects | None:
    if document is None:
        return None
    with _at('"side_effects"'):
        _check_keys(document, ("screened", "unscreened"), ("mean", "slower"))
        slower = tuple(map(_loss, _typed(document, "slower", list)))
        return SideEffects(
            screened=_whole(document, "screened", len(slower), MAX_BYTES),
            unscreened=_whole(document, "unscreened", 0, MAX_BYTES),
            mean=_numbers(document, "mean", Gain),
            slower=slower,
        )


def _loss(document: Any) -> tuple[Cell, Gain]:
    _check_keys(document, ("collective", "nodes", "ranks", "bytes", "evidence"), ())
    gain, nodes = _numbers(document, "evidence", Gain), _whole(document, "nodes", 1, MAX_RANKS)
    if not (gain and gain.speedup):
        raise InputError('"speedup" must be above 0.')
    cell = Cell(
        collective=parse_collective(_typed(document, "collective", str)),
        nodes=nodes,
        ranks=_whole(document, "ranks", nodes, MAX_RANKS),
        bytes=_whole(document, "bytes", 0, MAX_BYTES),
    )
    return cell, gain


def _conditions(document: dict[str, Any]) -> dict[str, Any]:
    _check_keys(document, (), CONDITIONS)
    dtype = document.get("dtype")
    conditions = {
        "dtype": None if dtype is None else _known("dtype", dtype, DTYPE_BYTES),
        "under_load": _typed(document, "under_load", bool),
    }
    with _at('"concurrent_groups"'):
        counts = _group_counts(_typed(document, "concurrent_groups", list))
    return {key: value for key, value in conditions.items() if value} | as_conditions(counts)


def _group_counts(entries: list[Any]) -> dict[Scale, int]:
    counts = {}
    for entry in entries:
        _check_keys(entry, ("nodes", "ranks", "count"), ())
        scale = _scale(entry)
        if scale in counts:
            raise InputError(f"there are two entries for {scale}. Remove one.")
        counts[scale] = _whole(entry, "count", 1, MAX_RANKS // scale.ranks)
    return counts


def _known(kind: str, given: Any, names: Collection[str]) -> str:
    if isinstance(given, str) and (name := given.strip().lower()) in names:
        return name
    raise InputError(not_known(kind, given, names))


def _rules(documents: list[Any]) -> tuple[Rule, ...]:
    rules: list[Rule] = []
    try:
        for document in documents:
            rules.append(_rule(document))
    except InputError:
        with _at(f"rule {len(rules) + 1}"):
            raise
    _check_apart(
        "rules", ((r.series, r.min_bytes, n, r.max_bytes) for n, r in enumerate(rules, 1))
    )
    return tuple(rules)


def _check_apart(kind: str, spans: Iterable[tuple[tuple[str, int, int], int, int, int]]) -> None:
    """Refuse an overlap. Each span is a series, its least bytes, a number and its most bytes."""
    for (series, _, first, end), (other, start, second, _) in pairwise(sorted(spans)):
        if series == other and start <= end:
            raise InputError(
                f"{kind} {first} and {second} overlap at {start} bytes, for "
                f"{Scale(nodes=series[1], ranks=series[2])}. "
                "Bounds are inclusive, so end one before the other starts."
            )


def _bridges(documents: list[Any]) -> tuple[Bridge, ...]:
    bridges, total = [], 0
    for number, document in enumerate(documents, start=1):
        with _at(f"bridge {number}"):
            bridges.append(_bridge(document))
            if (total := total + len(bridges[-1].scales)) > MOST_BRIDGED_RULES:
                raise InputError(
                    f"the bridges stand for over {MOST_BRIDGED_RULES:,} rules, one for each scale "
                    "of each. Narrow their ranges, or split the profile."
                )
    spans = (
        ((bridge.collective, nodes, ranks), bridge.min_bytes, number, bridge.max_bytes)
        for number, bridge in enumerate(bridges, start=1)
        for nodes, ranks in bridge.scales.counts()
    )
    _check_apart("bridges", spans)
    return tuple(bridges)


def _bridge(document: Any) -> Bridge:
    _check_keys(document, RULE_KEYS, ("only_sums", "ranks_step", "between", "checked_at"))
    first, last = _span(document)
    if document.get("ranks_step") is None:
        scales = ScaleRange.spanning(first, last)
    else:
        scales = ScaleRange(first, last, _whole(document, "ranks_step", 1, MAX_RANKS))
    between = _span_at(document, "between")
    if between and not (between[0] <= first and last <= between[1]):
        raise InputError(
            f'it is for {scales}, which is not "between" {between[0]} and {between[1]}. '
            'Narrow it, or remove "between".'
        )
    with _at('"checked_at"'):
        for entry in (checks := _typed(document, "checked_at", list)):
            _check_keys(entry, ("nodes", "ranks"), ())
        checked_at = tuple(map(_scale, checks))
    return Bridge(**_choice(document), scales=scales, between=between, checked_at=checked_at)


def _span_at(document: dict[str, Any], key: str) -> tuple[Scale, Scale] | None:
    if document.get(key) is None:
        return None
    with _at(f'"{key}"'):
        _check_keys(document[key], ("nodes", "ranks"), ())
        return _span(document[key])


def _span(document: dict[str, Any]) -> tuple[Scale, Scale]:
    for key in ("nodes", "ranks"):
        if not isinstance(document[key], list) or len(document[key]) != 2:
            raise InputError(
                f'"{key}" must be a first and a last count, such as [5, 7], '
                f"not {json.dumps(document[key])[:40]}."
            )
    first, last = (
        _scale({key: document[key][end] for key in ("nodes", "ranks")}) for end in (0, 1)
    )
    if last < first:
        raise InputError(f"it starts at {first} and ends at {last}. Give the smaller first.")
    return first, last


def _scale(document: dict[str, Any]) -> Scale:
    nodes = _whole(document, "nodes", 1, MAX_RANKS)
    return Scale(nodes=nodes, ranks=_whole(document, "ranks", nodes, MAX_RANKS))


def _choice(document: dict[str, Any]) -> dict[str, Any]:
    """The fields that a rule and a bridge share."""
    min_bytes = _whole(document, "min_bytes", 0, MAX_BYTES)
    collective = parse_collective(_typed(document, "collective", str))
    if (only_sums := _typed(document, "only_sums", bool)) and collective not in AVERAGE_OF:
        raise InputError(f'"only_sums" is for {" and ".join(AVERAGE_OF)}. Remove it.')
    return {
        "collective": collective,
        "only_sums": only_sums,
        "min_bytes": min_bytes,
        # People write "no limit" as the largest unsigned number.
        "max_bytes": min(_whole(document, "max_bytes", min_bytes, 2**64), MAX_BYTES),
        "config": _config(_typed(document, "config", dict)),
    }


def _rule(document: Any) -> Rule:
    _check_keys(document, RULE_KEYS, ("only_sums", "evidence", "predicted"))
    gain = _numbers(document, "evidence", Gain)
    predicted = _numbers(document, "predicted", PredictedGain)
    if gain and predicted:
        raise InputError('a rule has "evidence" or is "predicted", never both. Remove one.')
    evidence = _typed(document, "evidence", dict)
    heap = evidence.get("gains_only_in")
    nodes = _whole(document, "nodes", 1, MAX_RANKS)
    ranks = _whole(document, "ranks", nodes, MAX_RANKS)
    return Rule(
        **_choice(document),
        nodes=nodes,
        ranks=ranks,
        gain=gain,
        measured_bytes=_sizes(evidence, "measured_bytes"),
        checked_bytes=_sizes(evidence, "checked_bytes"),
        gains_only_in=None if heap is None else _known('"gains_only_in"', heap, HEAPS),
        predicted=predicted,
    )


def _sizes(document: dict[str, Any], key: str) -> tuple[int, ...]:
    sizes = _typed(document, key, list)
    return tuple(_whole({"size": size}, "size", 0, MAX_BYTES) for size in sizes)


def _config(document: dict[str, Any]) -> Config:
    return _config_of(tuple([(knob, _knob_value(value)) for knob, value in document.items()]))


@lru_cache(maxsize=1024)
def _config_of(knobs: tuple[tuple[str, Value | None], ...]) -> Config:
    values = _object([(knob.strip().lower(), value) for knob, value in knobs])
    if not values or None in values.values() or not all(map(str.isprintable, values)):
        raise InputError(
            '"config" must set knobs to names or whole numbers: {"algorithm": "ring"}.'
        )
    return Config(values)


def _knob_value(value: Any) -> Value | None:
    if type(value) is str and value.isprintable():
        return value.strip().lower()
    return int(value) if _is_whole(value) else None


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _env(document: dict[str, Any]) -> dict[str, str]:
    document = {name: int(v) if _is_whole(v) else v for name, v in document.items()}
    for name, value in document.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(f'"env": "{name}" is no variable name. Use letters, digits and "_".')
        if type(value) not in (int, str) or not str(value).isprintable():
            raise InputError(f'"env": the value of {name} must be one line of text in quotes.')
    return {name: str(value) for name, value in document.items()}


def _numbers(document: dict[str, Any], key: str, kind: type[_Numbers]) -> _Numbers | None:
    """Read the object at a key into a dataclass whose fields are all numbers."""
    if document.get(key) is None:
        return None
    given, (are_whole, required, optional) = _typed(document, key, dict), _KEYS_OF[kind]
    _check_keys(given, required, optional)
    values: dict[str, Any] = {
        name: _whole(given, name, 0, MAX_BYTES) if is_whole else _number(given, name)
        for name, is_whole in are_whole.items()
        if given.get(name) is not None
    }
    return kind(**values)


def _keys_of(kind: type[Any]) -> tuple[dict[str, bool], list[str], Collection[str]]:
    """Whether each field is a whole number, and the keys that its object must and may have."""
    are_whole = {field.name: field.type in (int, "int") for field in fields(kind)}
    required = [field.name for field in fields(kind) if field.default is MISSING]
    return (
        are_whole,
        required,
        _RULE_EVIDENCE_KEYS if kind is Gain else are_whole.keys() - required,
    )


_KEYS_OF = {kind: _keys_of(kind) for kind in (Gain, PredictedGain, Cost)}


def _check_keys(document: Any, required: Iterable[str], optional: Iterable[str]) -> None:
    if not isinstance(document, dict):
        raise InputError(f"expected an object with {', '.join(required)}.")
    known = (*required, *optional)
    for key in document:
        if key not in known and key not in _NOTE_KEYS:
            raise InputError(not_known("key", key, known))
    for key in required:
        if document.get(key) is None:
            raise InputError(f'"{key}" is missing. Add it.')


def _typed(document: dict[str, Any], key: str, kind: type) -> Any:
    """The value at a key, or the type's empty value if there is none."""
    value = document.get(key)
    if value is not None and not isinstance(value, kind):
        raise InputError(f'"{key}" must be {_TYPE_NAMES[kind]}, not {json.dumps(value)[:40]}.')
    return value or kind()


def _whole(document: dict[str, Any], key: str, least: int, most: int) -> int:
    value = document[key]
    if _is_whole(value) and least <= value <= most:
        return int(value)
    is_too_large = _is_whole(value) and value > most
    limit = f"from {least} to {most}" if is_too_large else f"of {least} or more"
    raise InputError(f'"{key}" must be a whole number {limit}, not {json.dumps(value)[:40]}.')


def _number(document: dict[str, Any], key: str) -> float:
    value = document[key]
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise InputError(f'"{key}" must be a number of 0 or more, not {json.dumps(value)[:40]}.')
    return float(min(value, MAX_BYTES))
