"""`autotune verify`."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options as shared
from autotune.cli.measuring import controlled, exit_if_stopped, in_first_pod
from autotune.cli.options import flag, option, option_name
from autotune.cli.output import console, print_table
from autotune.core.errors import AutotuneError, plural
from autotune.core.files import check_is_new, write_new
from autotune.core.grouping import grouped
from autotune.core.json_output import print_json
from autotune.core.system import CAVEATS
from autotune.core.text import printable, shorten
from autotune.core.units import format_duration
from autotune.launchers.cluster import load_cluster
from autotune.profile.code_variables import code_warnings
from autotune.profile.document import load_profile, to_json
from autotune.profile.model import RULE_COLUMNS, Rule
from autotune.profile.overview import contents_in_words
from autotune.runs.session import Control
from autotune.verification import job
from autotune.verification.judge import Judgement
from autotune.verification.plan import spec_for
from autotune.verification.result import Verification, counts_in_words

_NCCL = "NCCL (default: as tuned)"
_MAX_DETAIL_CHARS = 300


def verify(
    path: shared.ProfileArgument,
    cluster: shared.ClusterOption = None,
    budget: shared.BudgetOption = None,
    replay: Annotated[Path | None, option("CSV", "Answer from recorded times.")] = None,
    prune: Annotated[Path | None, option("FILE", "Write a profile without the losers.")] = None,
    out: Annotated[Path | None, option("DIR", "Keep the measurements there.")] = None,
    seed: Annotated[str | None, option("N", "Default: 0.")] = None,
    as_json: shared.JsonOption = False,
    dtype: Annotated[str | None, option("TYPE", "The element type.", _NCCL)] = None,
    share_gpu: Annotated[bool, flag("--share-gpu", "All ranks on one GPU.", _NCCL)] = False,
    device: Annotated[str | None, option("NAME", "gpu, or cpu for gloo.", _NCCL)] = None,
) -> None:
    """Each rule runs against today's default, in fresh launches through the exported files.

    It must gain at up to five of its sizes. It must also not lose near its ends, between those
    sizes, in place, with another element type or in a fresh heap. Launch knobs get three to six
    pairs of launches. If they lose or fail, --prune drops them and the rules are judged without
    them. The verdicts are:

    holds: it gains the margin, and its 95% confidence interval is above 1.0. --prune renews its
    evidence, if the budget reached every call.

    no longer shown to gain: neither a gain nor a loss is clear. --prune keeps it, as unconfirmed.

    loses: it is clearly over 5% slower, overall or in one call. --prune cuts it back to the parts
    that hold.

    failed: it crashed, hung, gave wrong data, was refused or breaks a constraint. --prune drops
    it.

    not checked: it is out of reach, the site overrules it, or the budget ran out. --prune keeps
    it, with its evidence only if the system is unchanged.

    The exit status is 1 if anything loses or fails, or if nothing could be checked. All tests for
    a loss share a 1% chance of a false alarm at each look. --prune never overwrites a file. It
    also turns a hand-written, imported, predicted or replayed rule into a confirmed one.

    Calls are timed under the profile's conditions, and a replayed profile is measured live unless
    you pass --replay. Under Slurm, run this inside an allocation. Every node must see --out, which
    also gets verification.json.

    In --json, each of the rules has losses (the bytes, gain and variant of each, the worst first),
    cut_back_to (the byte ranges that --prune keeps), checked_bytes and gains_only_in.
    """
    profile, site = load_profile(path), load_cluster(cluster)
    for warning in code_warnings(profile.env):
        print(f"warning: {warning}", file=sys.stderr)
    given = {"budget": budget, "replay": replay, "seed": seed, "dtype": dtype, "device": device}
    spec = spec_for(profile, site, given | {"share_gpu": share_gpu or None}, option_name)
    if prune:
        check_is_new(prune, "--prune")
    with in_first_pod(spec, site, out):
        with controlled(simulated=bool(replay)) as control:
            result = job.verify(profile, spec, site, out, control)
        _conclude(result, control, path, prune, as_json)


def _conclude(
    result: Verification, control: Control, path: Path, prune: Path | None, as_json: bool
) -> None:
    if as_json:
        print_json(result.document())
    else:
        _print(result)
    exit_if_stopped(control)
    if result.checked_nothing:
        unwritten = f", so {prune} was not written" if prune else ""
        raise AutotuneError(f"nothing could be checked{unwritten}. Each verdict says why.")
    report = sys.stderr if as_json else sys.stdout
    if prune:
        pruned = result.pruned()
        write_new(prune, to_json(pruned), "--prune")
        print(f"Pruned profile, with {contents_in_words(pruned)}: {prune}", file=report)
    elif not result.passed:
        again = f"autotune verify {shlex.quote(str(path))} --prune NEW.json"
        print(f"Leave out what loses or fails with: {again}", file=report)
    raise typer.Exit(0 if result.passed else 1)


def _detail(verdict: Judgement) -> str:
    heap = verdict.gains_only_in and f"it gains only in {verdict.gains_only_in}"
    return "; ".join(filter(None, [verdict.detail, heap]))


def _print_rules(rows: Mapping[Rule, Sequence[str]]) -> None:
    """Print one table, or group the rules by collective and scale if its rows would wrap."""
    header = (*RULE_COLUMNS, "speedup (95%)", "verdict")
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows.values(), strict=True)]
    if sum(widths) - 2 <= console().width:
        print_table(header, rows.values(), right=("nodes", "ranks"))
        return

    def line(row: Sequence[str]) -> str:
        return "  " + "".join(map(str.ljust, row[3:], widths[3:])).rstrip()

    print(line(header))
    for (collective, scale), rules in grouped(rows, lambda r: (r.collective, r.scale)).items():
        print(f"{collective}, {scale}", *(line(rows[rule]) for rule in rules), sep="\n")


def _print(result: Verification) -> None:
    if not result.counts():
        print("This profile has no rules and no variables, so it cannot lose to the default.")
        return
    for key, (then, now) in result.changes().items():
        print(printable(f"Changed since tuning: {key} {then} is now {now}."))
    details = [shorten(printable(_detail(v)), _MAX_DETAIL_CHARS) for v in result.rules.values()]
    marks = {text: f"[{n}]" for n, text in enumerate(dict.fromkeys(filter(None, details)), 1)}
    if result.rules:
        rows = {
            rule: (*rule.row(), str(v.gain or ""), f"{v.standing} {marks.get(detail, '')}".strip())
            for (rule, v), detail in zip(result.rules.items(), details, strict=True)
        }
        _print_rules(rows)
        print(*(f"{mark} {text}\n" for text, mark in marks.items()), sep="")
    if env := result.env:
        settings = " ".join(f"{name}={value}" for name, value in result.profile.env.items())
        gain = f", {env.gain}" if env.gain else ""
        print(printable(f"For the whole job, {settings}: {env.standing}{gain}; {env.detail}."))
    for line in (*result.notes, *map(CAVEATS.get, result.system.labels if result.system else ())):
        print(line)
    cost, counts = result.cost, counts_in_words(result.counts())
    took = cost and f" ({plural(cost.launches, 'launch')}, {format_duration(cost.measured_s)})"
    print(f"{'Passed' if result.passed else 'Not passed'}{took or ''}. {counts}.")
    if result.folder:
        print(f"Measurements and logs: {result.folder}")
