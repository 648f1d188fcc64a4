"""The process groups that PyTorch describes at the start of an execution trace."""

import json
from dataclasses import dataclass, field

INIT_NODE = "## process_group:init ##"


@dataclass
class ProcessGroups:
    sizes: dict[str, int] = field(default_factory=dict)
    world_size: int | None = None
    _names_by_backend: dict[str, str] = field(default_factory=dict)

    def add(self, text: str) -> None:
        """Read the JSON list within a text, unless PyTorch truncated it."""
        try:
            for group in json.loads(text[text.index("[{") : text.rindex("}]") + 2]):
                name = str(group["pg_name"])
                size = int(group.get("group_size") or len(group["ranks"]))
                self._names_by_backend[str(group.get("backend_id"))] = name
                if size > 0:
                    self.sizes[name] = size
                    if group.get("ranks") == [] or group.get("pg_desc") == "default_pg":
                        self.world_size = size
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return

    def name(self, key: object) -> str | None:
        """Look a group up by name or backend id. With no key, take the only group."""
        if key in (None, ""):
            return next(iter(self.sizes)) if len(self.sizes) == 1 else None
        return self._names_by_backend.get(str(key), str(key))
