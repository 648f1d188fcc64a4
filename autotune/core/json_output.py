"""Results as strict JSON, for `--json` and the Python API alike."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def json_data(document: Mapping[str, Any]) -> dict[str, Any]:
    """A document in JSON's own types. JSON has no NaN or infinity, so those become None."""
    data: dict[str, Any] = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return data


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(json_data(document), indent=2))
