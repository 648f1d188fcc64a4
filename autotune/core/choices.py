"""The library's own choice in each cell, and short names to set it beside ours."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Measurement

_NAMING = ("algorithm", "protocol")


def default_choices(measurements: Iterable[Measurement]) -> dict[Cell, Config]:
    """What the untouched default most often ran, for a library that reports its algorithm."""
    seen: dict[Cell, Counter[Config]] = defaultdict(Counter)
    for m in measurements:
        if m.ran and "algorithm" in m.ran and m.is_untouched:
            seen[m.cell][m.ran] += 1
    return {cell: counts.most_common(1)[0][0] for cell, counts in seen.items()}


def choice_name(config: Config) -> str:
    """Such as `ring/LL`. One that names no algorithm or protocol goes by its label."""
    name = "/".join(str(config[knob]) for knob in _NAMING if knob in config)
    return re.sub(r"\bll\d*$", lambda found: found[0].upper(), name) or config.label()


def regime(config: Config) -> Config:
    """Without its details. A library derives its channels from the size, within one regime."""
    return Config({knob: config[knob] for knob in _NAMING if knob in config})


def choice_details(config: Config) -> str:
    """What its name leaves out, such as `channels 2`."""
    rest = Config({knob: value for knob, value in config.items() if knob not in _NAMING})
    return rest.label() if rest and rest != config else ""


def choice_label(config: Config) -> str:
    return ", ".join(filter(None, (choice_name(config), choice_details(config))))


def change_in_words(default: Config | None, config: Config) -> str:
    """Such as `ring/LL to tree/simple, channels 2`, or `default (ring/LL)` where it is kept."""
    if not default:
        return choice_label(config)
    if not config:
        return f"default ({choice_label(default)})"
    is_alike = choice_name(default) == choice_name(config)
    return f"{(choice_label if is_alike else choice_name)(default)} to {choice_label(config)}"
