"""What a recorded time ran under: per-call knobs, launch variables, or both."""

import re
from functools import lru_cache

from autotune.core.config import Config
from autotune.core.library import LIBRARIES
from autotune.core.secrets import HIDDEN, is_relevant, is_secret
from autotune.core.space import per_call_knobs

_MCA_PREFIX = re.compile(r"[a-z]+_mca_", re.IGNORECASE)
# In capitals too, these are no variables. Naming them spares most labels a look at the spaces.
_PLAIN_WORDS = ("algorithm", "collective", "nodes", "ranks")


@lru_cache(maxsize=1024)
def parse_label(text: str) -> Config:
    """Read a configuration. Variables keep their letter case, and their secrets are hidden."""
    values = {}
    for name, value in Config.parse(text).items():
        if variable := _as_variable(name):
            values[variable] = HIDDEN if is_secret(name, str(value)) else value
        else:
            values[name.lower()] = value.lower() if isinstance(value, str) else value
    # Names that differ only in case have become one, which `parse` refuses.
    return Config(values) if len(values) == text.count("=") else Config.parse(text.lower())


@lru_cache(maxsize=1024)
def variables_of(label: Config) -> Config:
    """The part of a label that is set for a whole launch, and that no rule can switch."""
    return Config({known: v for name, v in label.items() if (known := _as_variable(name))})


def knobs_of(label: Config) -> Config:
    return Config({name: value for name, value in label.items() if not _as_variable(name)})


def _as_variable(name: str) -> str | None:
    """A variable is a library's own name in any case, or any other in capitals that is no knob."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name.lower() in _PLAIN_WORDS:
        return None
    if is_relevant(name):
        return name
    if is_relevant(name.upper()):
        mca = _MCA_PREFIX.match(name)
        return mca[0].upper() + name[mca.end() :] if mca else name.upper()
    in_capitals = name.partition("_")[0].isupper()
    is_variable = in_capitals and not any(name.lower() in per_call_knobs(n) for n in LIBRARIES)
    return name if is_variable else None
