"""Save a comparison in CCL-Bench's layout: trace, workload card and launch script."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.comparison.job import Experiment, VariantResult
from autotune.comparison.results import Comparison
from autotune.core.errors import InputError
from autotune.core.files import check_is_new
from autotune.core.library import traits_of
from autotune.core.secrets import HIDDEN, for_the_record, is_secret, secret_spans, secrets_in
from autotune.profile.document import to_json
from autotune.profile.launch.command import settings_in
from autotune.workloads.card import Card, card_yaml


def save_bundle(folder: Path, comparison: Comparison, card: Card) -> None:
    """Save the whole bundle or nothing. With `--vary`, each variant gets a numbered folder."""
    check_is_new(folder, "--bundle")
    experiment, results = comparison
    draft = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.part")
    try:
        for number, result in enumerate(results, start=1):
            name = f"setting-{number}" if len(results) > 1 else ""
            _save_variant(draft / name, name or folder.name, experiment, result, card)
        document = comparison.document()
        for entry, result in zip(document["results"], results, strict=True):
            entry["setting"] = _public_values(result, experiment.environ)
        text = json.dumps(_without_secrets(document, experiment.environ), indent=2)
        (draft / "results.json").write_text(f"{text}\n")
        check_is_new(folder, "--bundle")
        draft.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _save_variant(
    folder: Path, name: str, experiment: Experiment, result: VariantResult, card: Card
) -> None:
    folder.mkdir(parents=True)
    if result.trace:
        (folder / "trace").mkdir()
        for path in result.trace.files:
            shutil.copyfile(path, folder / "trace" / path.name)
    script = launch_script(result.variant.command, experiment.environ, experiment.nodes)
    (folder / "run.sh").write_bytes(os.fsencode(script))
    (folder / "run.sh").chmod(0o755)
    profile = replace(experiment.profile, env=_public(experiment.profile.env, experiment.environ))
    (folder / "profile.json").write_text(to_json(profile))
    (folder / f"{name}.yaml").write_text(card_yaml(_filled(card, experiment, result)), "utf-8")


def _filled(card: Card, experiment: Experiment, result: VariantResult) -> Card:
    """Fill in the user's card with what this run showed. The rest stays null."""
    variant, trace = result.variant, result.trace
    site = for_the_record({**experiment.environ, **settings_in(variant.command)})
    env = {**card.library_env, **site, **result.launch_settings}
    return replace(
        card,
        document=_without_secrets(card.document, experiment.environ),
        description=_without_secrets(card.description, experiment.environ),
        batch_size=int(variant.batch) if variant.batch else card.batch_size,
        precision=variant.values.get("precision", card.precision),
        devices=(trace and trace.world_size) or (None if variant.scale else card.devices),
        iterations=(trace and trace.steps) or card.iterations,
        library=card.library or traits_of(experiment.profile.backend).title,
        library_env=_public(env, experiment.environ),
        trace_kinds=("json",) if trace and trace.files[0].suffix == ".json" else (),
    )


def _public(env: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not is_secret(name, value, environ)}


def _public_values(result: VariantResult, environ: Mapping[str, str]) -> dict[str, str]:
    command = result.variant.command
    spans = zip(command, secrets_in(command, environ), strict=True)
    secrets = {word[start:end] for word, found in spans for start, end in found}
    return {k: HIDDEN if v in secrets else v for k, v in result.variant.values.items()}


def _without_secrets(data: Any, environ: Mapping[str, str]) -> Any:
    if isinstance(data, Mapping):
        return {
            key: HIDDEN
            if isinstance(value, str) and value and secret_spans(f"{key}=x", {})
            else _without_secrets(value, environ)
            for key, value in data.items()
        }
    if isinstance(data, list):
        return [_without_secrets(item, environ) for item in data]
    if isinstance(data, str):
        for start, end in reversed(secret_spans(data, environ)):
            data = data[:start] + HIDDEN + data[end:]
    return data


def launch_script(command: Sequence[str], environ: Mapping[str, str], nodes: int | None) -> str:
    """Render the command as a script to share. Each secret becomes a variable to be set."""
    words, count = [], 0
    for word, spans in zip(command, secrets_in(command, environ), strict=True):
        quoted, done = "", 0
        for start, end in spans:
            count += 1
            quoted += shlex.quote(word[done:start]) if start > done else ""
            quoted, done = f'{quoted}"${{SECRET_{count}:?}}"', end
        words.append(quoted + (shlex.quote(word[done:]) if word[done:] or not spans else ""))
    options = f" --nodes {nodes}" if nodes else ""
    note = "# Secrets were left out. Set each SECRET_ variable below.\n" if count else ""
    return (
        "#!/bin/sh\n"
        "# Run this from the job's own folder. AUTOTUNE_DISABLE=1 runs it without the profile.\n"
        f'{note}exec autotune run "$(dirname -- "$0")/profile.json"{options} -- \\\n'
        f"    {' '.join(words)}\n"
    )
