"""Keeping findings short however many cells they cover. Their details leave nothing out."""

from collections.abc import Iterable, Sequence


def first_lines(lines: Sequence[str], most: int = 3) -> str:
    if len(lines) <= most + 1:
        return "\n".join(lines)
    return "\n".join([*lines[:most], f"And {len(lines) - most:,} more."])


def first_names(names: Iterable[str], most: int = 3) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > most + 1:
        distinct = [*distinct[:most], f"{len(distinct) - most:,} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))
