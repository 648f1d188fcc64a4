"""What the form asks for, as a spec file and as the command that runs it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from autotune.core.errors import InputError
from autotune.core.files import write_new
from autotune.core.spec import Spec, build_spec, counts_text
from autotune.core.userfile import validate
from autotune.launchers.cluster import load_cluster
from autotune.site.starter.draft import Draft
from autotune.tuning.plan import Plan, plan_for


def typed_path(text: str) -> Path:
    """Expand `~` as a shell would. Unlike `Path.expanduser`, leave an unknown `~name` alone."""
    return Path(os.path.expanduser(text.strip()))


def problem_with(key: str, text: str) -> str | None:
    """Why a spec cannot take this text for this key, in the command line's words."""
    try:
        validate(Spec, {key: text} if text.strip() else {}, lambda place: "")
    except InputError as error:
        return str(error).removeprefix(": ")
    return None


def settings_of(spec: Spec, folder: Path) -> dict[str, Any]:
    """The keys that were given, as a file in `folder` has to write them."""

    def written(value: Any) -> Any:
        if isinstance(value, range):
            return counts_text(value)
        if isinstance(value, list):
            return list(map(written, value))
        if not isinstance(value, Path):
            return value
        whole, base = value.absolute(), folder.absolute()
        # With ./ in front, a name that starts with ~ is not taken for a home folder.
        return f"./{whole.relative_to(base)}" if whole.is_relative_to(base) else str(whole)

    given = {key: written(value) for key, value in spec if key in spec.model_fields_set}
    return given | (
        {key: _duration(given[key]) for key in ("budget", "launch_cost") if key in given}
    )


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("m", 60)):
        if seconds and seconds % length == 0:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"


def edited(base: Spec, fields: Mapping[str, str]) -> Spec:
    """`base` with the form's fields in place of its own. An empty field leaves its key out."""
    kept = {k: v for k, v in settings_of(base, Path()).items() if k not in fields}
    typed = {key: text.strip() for key, text in fields.items() if text.strip()}
    if "replay" in typed:
        typed["replay"] = str(typed_path(typed["replay"]))
    return build_spec(None, kept | typed, str)


def spec_text(spec: Spec, path: Path) -> str:
    return Draft(spec=settings_of(spec, path.parent)).files("the form")["spec.yaml"]


@dataclass(frozen=True, kw_only=True)
class TuneRequest:
    spec: Spec
    cluster: Path | None
    out: Path

    def plan(self) -> Plan:
        return plan_for(self.spec, load_cluster(self.cluster), self.out)

    def arguments(self) -> list[str]:
        """Build the command line. The spec goes in the run folder, where later jobs find it."""
        cluster = [f"--cluster={self.cluster}"] if self.cluster else []
        return ["tune", *cluster, f"--out={self.out}", "--", str(self._save_spec())]

    def _save_spec(self) -> Path:
        numbers = count(2)
        path = self.out / "spec.yaml"
        text = spec_text(self.spec, path)
        while os.path.lexists(path):
            with suppress(OSError):
                if path.read_bytes() == text.encode():
                    return path
            path = self.out / f"spec-{next(numbers)}.yaml"
        write_new(path, text, "run folder")
        return path
