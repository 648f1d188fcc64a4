"""`autotune compare --in-job`: one start of the real job, which switches rules between steps."""

import sys
from collections.abc import Sequence
from pathlib import Path

import typer

from autotune.cli.output import print_table
from autotune.comparison.in_job.job import Design, started
from autotune.comparison.in_job.result import COLUMNS, InJobResult, as_data, in_words
from autotune.core.errors import AutotuneError, InputError
from autotune.core.files import check_is_new, write_new
from autotune.core.json_output import print_json
from autotune.profile.document import to_json
from autotune.profile.model import Profile
from autotune.workloads.tracing.ending import passing_signals_on, stop_job


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def compare_in_job(
    profile: Profile,
    command: Sequence[str],
    design: Design,
    *,
    prune: Path | None,
    stop: bool,
    nodes: int | None,
    as_json: bool,
) -> None:
    if prune:
        check_is_new(prune, "--prune")
    with (
        started(profile, command, design, nodes=nodes, say=_say) as job,
        passing_signals_on(job.process),
    ):
        result = job.result()
        is_stopped = stop and job.process.poll() is None
        if is_stopped:
            _say("The comparison is over, so the job is ended. Its launcher may report an error.")
            if warning := stop_job(job.process, command):
                _say(f"warning: {warning}")
        unwritten = _write_best(result, profile, prune) if prune else None
        _print(result, None if unwritten else prune, design, as_json)
        if job.process.poll() is None:
            _say("The comparison is over, and the job runs on under the default.")
        status = job.process.wait()
    if status and not is_stopped:
        how = f"status {status}" if status > 0 else f"signal {-status}"
        raise AutotuneError(f"the job failed with {how}.")
    if unwritten:
        raise AutotuneError(unwritten)
    if result.problem:
        raise typer.Exit(1)


def _write_best(result: InJobResult, profile: Profile, path: Path) -> str | None:
    """Gives why the file was not written, which is no reason to disturb the job."""
    if not result.best:
        why = "there is no verdict." if result.problem else "half the steps are too few to choose."
        return f"{path} was not written, since {why}{'' if result.problem else ' Raise --steps.'}"
    try:
        write_new(path, to_json(result.best.rule_set.as_profile(profile)), "--prune")
    except InputError as error:
        return str(error)
    return None


def _print(result: InJobResult, pruned: Path | None, design: Design, as_json: bool) -> None:
    best = result.best if pruned else None
    if as_json:
        chosen = best and {"path": str(pruned), "arm": best.rule_set.name}
        held_out = {"held_out": best.change and as_data(best.change)} if best else {}
        extras = {"seed": design.seed, "pruned": chosen and chosen | held_out}
        print_json(result.document() | extras)
    else:
        print(result.headline())
        if rows := result.rows():
            print_table(COLUMNS, rows, right=COLUMNS[1:4])
        for note in result.notes():
            print(note)
        if best and best.change:
            knobs = ", without launch knobs" if result.launch_knobs else ""
            print(
                f'Wrote the arm "{best.rule_set.name}" to {pruned}{knobs}. It was best in half of '
                f"the rounds, and in the other half its speedup is {in_words(best.change)}."
            )
            if best.change.verdict != "faster":
                print("That confirms no gain. Compare the new profile before you use it.")
        elif best:
            print(f"Wrote {pruned} with no rules: in half of the rounds no arm beat the default.")
    sys.stdout.flush()
