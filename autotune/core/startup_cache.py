"""Keep slow results between the starts of `autotune.pyz`, which every launch waits for."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from importlib.util import source_hash
from types import ModuleType
from typing import Any, TypeVar, cast

_Result = TypeVar("_Result")
cache: Callable[[str, Callable[[], Any], ModuleType], Any] | None = None
"""Set by the archive. An installed package's code can change, so it keeps nothing."""


def remembered(
    kind: str, source: str, make: Callable[[], _Result], codec: ModuleType = marshal
) -> _Result:
    """What `make` gives, which must depend on nothing but `source`. Nothing empty is kept."""
    if cache is None:
        return make()
    name = f"{kind}-{source_hash(source.encode(errors='surrogatepass')).hex()}"
    return cast(_Result, cache(name, make, codec))
