"""Running a measuring command here or by Slurm, with its progress and its signals."""

import os
import select
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import typer
from rich import progress

from autotune import cli
from autotune.cli.documents import profile_document
from autotune.cli.options import new_run_folder, on_stop_signals, option_name, spec_from
from autotune.cli.output import console
from autotune.core.errors import plural
from autotune.core.json_output import print_json
from autotune.core.spec import Spec
from autotune.core.units import format_duration
from autotune.launchers.cluster import Cluster, load_cluster
from autotune.launchers.pods.place import place_in
from autotune.profile.bridges import all_rules
from autotune.report.saving import conclude
from autotune.report.tables import cell_rows
from autotune.report.verdict import overall_speedup, verdict
from autotune.report.view.summary import Summary
from autotune.runs.folder import RunFolder
from autotune.runs.pods import is_among_pods, shared_by_pods
from autotune.runs.record import RunKind
from autotune.runs.session import Control, Progress
from autotune.runs.submission import needs_submission, submit

_REPORT_S = 1.5
_LINES_PER_RUN = 10


def run_or_submit(
    kind: RunKind,
    options: Mapping[str, Any],
    run: Callable[[Spec, Cluster, Path, Control], object],
    show: Callable[[Summary], None],
) -> Summary | None:
    """Measure into the run folder and show the result, or leave that to a job in the queue."""
    spec, cluster = spec_from(options), load_cluster(options["cluster"])
    out, with_report = options["out"] or new_run_folder(), not options["no_report"]
    # A job's log, and the command that `status` offers, are for people.
    arguments = arguments_for(kind, {**options, "out": out, "as_json": False})
    if needs_submission(spec, cluster, out, kind):
        job = submit(spec, cluster, out, arguments)
        if options["as_json"]:
            queued = {"state": "queued", "folder": str(out), "job_id": job.job_id}
            print_json(queued | {"nodes": job.nodes, "limit_s": job.limit_s})
            return None
        size = f"{plural(job.nodes, 'node')} for at most {format_duration(job.limit_s)}"
        print(f"Submitted job {job.job_id}: {size}, from {job.script}")
        print(f"Follow it with: autotune status {shlex.quote(str(out))}")
        return None
    if options["as_json"]:
        show = partial(_print_run, with_report=with_report)
    with in_first_pod(spec, cluster, options["out"]):
        with controlled(simulated=bool(spec.replay)) as control:
            control.command = ["autotune", *arguments]
            control.outside_s = (
                time.monotonic() - cli.started_at + (_REPORT_S if with_report else 0)
            )
            run(spec, cluster, out, control)
        summary = conclude(RunFolder(out), with_report=with_report, show=show)
        exit_if_stopped(control)
    return summary


def _print_run(summary: Summary, *, with_report: bool) -> None:
    folder, profile = RunFolder(summary.folder), summary.profile
    state = "failed" if folder.timed_nothing() else "finished"
    has_speedup = summary.compares and summary.is_whole and any(r.has_time for r in summary.cells)
    print_json(
        {
            "state": state if folder.read_record().finished else "stopped",
            "folder": str(folder.path),
            "report": str(folder.report_path) if with_report else None,
            "headline": verdict(summary).headline,
            "speedup": overall_speedup(summary) if has_speedup else None,
            "notes": [*summary.refusals, *summary.notes],
            **profile_document(profile, all_rules(profile)),
            "cells": cell_rows(summary),
            "findings": [finding.to_json() for finding in summary.findings],
        }
    )


@contextmanager
def in_first_pod(spec: Spec, cluster: Cluster, out: Path | None) -> Iterator[None]:
    """In a job of pods, run the block in pod 0 alone. The others serve it, and exit as it does."""
    if not is_among_pods(spec, cluster):
        yield
        return
    came_at, sharing = time.monotonic(), shared_by_pods(spec, cluster, out)
    place = place_in(cluster.environment())
    task = "starts ranks for pod 0" if place.number else "measures once all are here"
    print(f"This is pod {place.number} of {place.pods}, which {task}.", file=sys.stderr)
    # A container's first process ignores any signal that it does not handle.
    with on_stop_signals(lambda number, _: sys.exit(128 + number)), sharing as is_first:
        if not is_first:
            print(f"Pod 0 has finished. The results are in its log and in {out}.", file=sys.stderr)
            raise typer.Exit
        cli.started_at += time.monotonic() - came_at  # The wait is no part of the budget.
        try:
            yield
        except typer.Exit as end:
            sys.exit(end.exit_code)


def arguments_for(command: str, options: Mapping[str, Any]) -> list[str]:
    """The command line that gives a command these options again."""
    words = [str(command)]
    for key, given in options.items():
        name = option_name(key)
        for value in given if isinstance(given, list) else [given]:
            if key != "spec" and value is not None and value is not False:
                words += [name] if value is True else [name, str(value)]
    return [*words, "--", str(options["spec"])] if options["spec"] else words


@contextmanager
def controlled(*, simulated: bool) -> Iterator[Control]:
    """Show a run's progress, and turn signals and the loss of its output into an orderly stop."""
    control = Control()

    def stop(number: int, _: object = None) -> None:
        control.stop_reason = control.stop_reason or signal.Signals(number).name
        if number in (signal.SIGHUP, signal.SIGPIPE):
            _drop_dead_output()

    def report(progress: Progress) -> None:
        try:
            draw(progress)
        except OSError:
            stop(signal.SIGPIPE)

    with on_stop_signals(stop, signal.SIGUSR1), show_progress(simulated) as draw:
        control.on_progress = report
        yield control


def exit_if_stopped(control: Control) -> None:
    """Exit as the signal would have. SIGUSR1 is Slurm's warning, and no error."""
    if control.stop_reason and control.stop_reason != signal.SIGUSR1.name:
        sys.stdout.flush()
        sys.exit(128 + signal.Signals[control.stop_reason])


def _drop_dead_output() -> None:
    """Send what goes to a closed pipe or a lost terminal nowhere, so that printing cannot fail."""
    watcher = select.poll()
    for descriptor in (1, 2):
        watcher.register(descriptor, select.POLLERR | select.POLLHUP)
    for descriptor, _ in watcher.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


@contextmanager
def show_progress(simulated: bool) -> Iterator[Callable[[Progress], None]]:
    last_step = None

    def status(now: Progress) -> str:
        left = format_duration(max(now.budget_s - now.spent_s, 0))
        clock = " (simulated)" if simulated else ""
        return f"{left} left{clock}, {plural(now.measurements, 'measurement')}"

    def print_line(now: Progress) -> None:
        nonlocal last_step
        step = (now.phase, int(_LINES_PER_RUN * now.spent_s / max(now.budget_s, 1e-9)))
        if step != last_step:
            last_step = step
            print(f"{now.phase}: {status(now)}", file=sys.stderr, flush=True)

    def update_bar(now: Progress) -> None:
        bar.update(task, description=now.phase, status=status(now))
        bar.update(task, total=now.budget_s, completed=now.spent_s)

    if not sys.stderr.isatty():
        yield print_line
        return
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<12}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}"),
    )
    # Drawing takes processor time from ranks on the same machine, so it is done seldom.
    with progress.Progress(
        *columns, console=console(stderr=True), transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task("start", status="")
        yield update_bar
