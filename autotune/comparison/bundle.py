"""A comparison saved as CCL-Bench keeps a result: trace, workload card and launch script."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.comparison.job import Outcome, Trial
from autotune.comparison.launch_script import launch_script, secret_spans, secrets_in
from autotune.comparison.results import results_document
from autotune.core.environment import for_the_record, shown
from autotune.core.errors import InputError
from autotune.core.files import check_is_new
from autotune.profile.document import to_json
from autotune.profile.launch.command import settings_in
from autotune.workloads.card import Card, card_yaml

_HIDDEN = "(hidden)"
_LIBRARIES = {"nccl": "NCCL", "openmpi": "Open MPI", "mpich": "MPICH"}


def save_bundle(folder: Path, trial: Trial, outcomes: Sequence[Outcome], card: Card) -> None:
    """All or nothing. With `--vary`, each setting is a bundle in a numbered folder."""
    check_is_new(folder, "--bundle")
    draft = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.part")
    try:
        for number, outcome in enumerate(outcomes, start=1):
            name = f"setting-{number}" if len(outcomes) > 1 else ""
            _save_setting(draft / name, name or folder.name, trial, outcome, card)
        results = results_document(trial, outcomes)
        for result, outcome in zip(results["results"], outcomes, strict=True):
            result["setting"] = _public_values(outcome, trial.environ)
        text = json.dumps(_without_secrets(results, trial.environ), indent=2)
        (draft / "results.json").write_text(f"{text}\n")
        check_is_new(folder, "--bundle")
        draft.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _save_setting(folder: Path, name: str, trial: Trial, outcome: Outcome, card: Card) -> None:
    folder.mkdir(parents=True)
    if outcome.trace:
        (folder / "trace").mkdir()
        for path in outcome.trace.files:
            shutil.copyfile(path, folder / "trace" / path.name)
    script = launch_script(outcome.setting.command, trial.environ, trial.nodes)
    (folder / "run.sh").write_bytes(os.fsencode(script))
    (folder / "run.sh").chmod(0o755)
    profile = replace(trial.profile, env=_public(trial.profile.env, trial.environ))
    (folder / "profile.json").write_text(to_json(profile))
    (folder / f"{name}.yaml").write_text(card_yaml(_filled(card, trial, outcome)), "utf-8")


def _filled(card: Card, trial: Trial, outcome: Outcome) -> Card:
    """The user's card with what this run showed. The rest stays null, and is never guessed."""
    setting, trace = outcome.setting, outcome.trace
    site = for_the_record({**trial.environ, **settings_in(setting.command)})
    env = {**card.library_env, **site, **outcome.launch_settings}
    is_varied_scale = bool(setting.scale)
    return replace(
        card,
        document=_without_secrets(card.document, trial.environ),
        description=_without_secrets(card.description, trial.environ),
        batch_size=int(setting.batch) if setting.batch else card.batch_size,
        precision=setting.values.get("precision", card.precision),
        devices=(trace and trace.world_size) or (None if is_varied_scale else card.devices),
        iterations=(trace and trace.steps) or card.iterations,
        library=card.library or _LIBRARIES.get(trial.profile.backend),
        library_env=_public(env, trial.environ),
        trace_kinds=("json",) if trace and trace.source != "nccl-log" else (),
    )


def _public(env: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if shown(name, value) != _HIDDEN and not secret_spans(f"{name}={value}", environ)
    }


def _public_values(outcome: Outcome, environ: Mapping[str, str]) -> dict[str, str]:
    command = outcome.setting.command
    spans = zip(command, secrets_in(command, environ), strict=True)
    secrets = {word[start:end] for word, found in spans for start, end in found}
    return {k: _HIDDEN if v in secrets else v for k, v in outcome.setting.values.items()}


def _without_secrets(data: Any, environ: Mapping[str, str]) -> Any:
    if isinstance(data, Mapping):
        return {
            key: _HIDDEN
            if isinstance(value, str) and value and secret_spans(f"{key}=x", {})
            else _without_secrets(value, environ)
            for key, value in data.items()
        }
    if isinstance(data, list):
        return [_without_secrets(item, environ) for item in data]
    if isinstance(data, str):
        for start, end in reversed(secret_spans(data, environ)):
            data = data[:start] + _HIDDEN + data[end:]
    return data
