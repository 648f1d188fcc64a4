"""Get the tracer's variables to a command's ranks, by the ways that `run` has for a profile."""

from __future__ import annotations

import json
import os
import pkgutil
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.core.errors import InputError
from autotune.profile.launch.command import settings_in
from autotune.profile.launch.command_line import Launch, read_launch
from autotune.profile.launch.delivery import deliver
from autotune.profile.launch.guard import program_places
from autotune.profile.launch.known import PYTHON, STARTERS, starter_at
from autotune.profile.launch.reach import hidden_launchers
from autotune.profile.launch.scale import nodes_of
from autotune.workloads import tracer

ENTRY_SCRIPT = "enter.sh"


class Variables(NamedTuple):
    fixed: Mapping[str, str]
    prepended: Mapping[str, str]
    """Entries that go first in a list such as PYTHONPATH."""
    defaults: Mapping[str, str]
    """For where an image has no value of its own."""

    def entry_script(self) -> str:
        """Set them inside a container, where alone the image's values can be seen."""
        lines = [
            *(f'export {n}={shlex.quote(v)}"${{{n}:+:${n}}}"' for n, v in self.prepended.items()),
            *(f'[ "${n}" ] || export {n}={shlex.quote(v)}' for n, v in self.defaults.items()),
        ]
        return "\n".join([*lines, 'exec "$@"\n'])


class Injected(NamedTuple):
    command: list[str]
    env: dict[str, str]
    warnings: list[str]


def inject(
    command: Sequence[str], site: Mapping[str, str], variables: Variables, folder: Path
) -> Injected:
    """`folder` is mounted into containers, and must hold the entry script."""
    words, launch, nodes = list(command), read_launch(command), nodes_of(command, site)
    env, warnings = dict(variables.fixed), []
    places = _places_in_image(words, launch, site, nodes)
    for place in reversed(places or ()):
        words[place:place] = ["/bin/sh", str(folder / ENTRY_SCRIPT)]
    if not places:
        for name, first in variables.prepended.items():
            env[name] = os.pathsep.join(filter(None, (first, site.get(name))))
        env |= variables.defaults
    hidden = sorted({*variables.prepended, *variables.defaults} - set(settings_in(command)))
    if places == [] and hidden:
        warnings.append(
            f"if the image sets {' or '.join(hidden)}, the job runs without that value. To keep "
            "it, start the program with python or a shell, or put `autotune trace` inside."
        )
    try:
        sent = deliver(words, env, site, [], [str(folder)], nodes)
    except InputError as error:
        raise InputError(_of_tracer(error.cause), "Choose a plainer --out.") from None
    lists = [env[name] for name in variables.prepended if name in env]
    warnings += (
        f"{_of_tracer(reason)} Put `autotune trace` behind that, or start the ranks without it."
        for reason in sent.unreached + hidden_launchers(command, env, site, lists, nodes)
    )
    return Injected(sent.words, sent.env, warnings)


def write_tracer(
    folder: Path, modules: Sequence[str], settings: Mapping[str, object], variables: Variables
) -> None:
    """Put into `folder` these modules of the tracer, and all else that the job loads."""
    package = folder / "autotune_tracer"
    package.mkdir(parents=True)
    for module in ("__init__", "startup", "steps", *modules):
        name = f"{module}.py"  # It may be in an archive.
        (package / name).write_bytes(pkgutil.get_data(tracer.__name__, name) or b"")
    (package / "startup.py").rename(folder / "sitecustomize.py")
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / ENTRY_SCRIPT).write_bytes(os.fsencode(variables.entry_script()))


def _of_tracer(message: str) -> str:
    """The cause in a message about a profile. Its remedy does not carry over."""
    cause = message.partition(". ")[0].removesuffix(".")
    return re.sub("the profile('s rules)?", "the tracer", cause) + "."


def _places_in_image(
    words: Sequence[str], launch: Launch, site: Mapping[str, str], nodes: int | None
) -> list[int] | None:
    """Where the entry script can stand: nowhere if that is unsure, and None with no image."""
    by_variable = site.get("PYXIS_CONTAINER_IMAGE") or site.get("PYXIS_CONTAINER_NAME")
    images = [x for x in launch.layers if x.is_container or (by_variable and x.kind == "srun")]
    if not images:
        return None
    layer = images[-1]
    inner = [other for other in launch.layers if other.start > layer.start]
    # What the script sets would not get past a launcher that starts ranks on other nodes.
    if nodes != 1 and not all(STARTERS[other.kind].is_last for other in inner):
        return []
    if layer.kind == "srun":
        return program_places(words, launch, site)
    program = layer.programs[0]
    place = (program.options[-1].end if program.options else program.start) + 1
    if layer.kind == "sbatch" or layer.has("entrypoint") or place >= len(words):
        return []
    # An image's entry point may take the words behind the image for its own arguments.
    is_program = (
        (layer.kind == "apptainer" and words[program.start - 1] == "exec")
        or re.fullmatch(rf"{PYTHON}|(ba)?sh|env", os.path.basename(words[place]))
        or starter_at(words, place)
    )
    return [place] if is_program and not words[place].startswith("-") else []
