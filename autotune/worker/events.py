"""Rank 0 tells the tuner what happens in lines on standard output, which any launcher relays."""

from __future__ import annotations

import json
import sys
from typing import Any

MARK = "@autotune "


def emit(kind: str, **fields: Any) -> None:
    sys.stdout.write(f"{MARK}{json.dumps({'event': kind, **fields}, separators=(',', ':'))}\n")
    sys.stdout.flush()


def parse(line: str) -> dict[str, Any] | None:
    """The event in a line of a launch's output, behind any prefix that the launcher added."""
    _, mark, rest = line.partition(MARK)
    try:
        event = json.JSONDecoder().raw_decode(rest)[0]
    except ValueError:
        return None
    return event if mark and isinstance(event, dict) and "event" in event else None
