"""`autotune diagnose`."""

import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from autotune.cli.options import CheckOption, JsonOption, RunArgument, option
from autotune.cli.output import console
from autotune.core.errors import InputError, plural
from autotune.core.system import CAVEATS
from autotune.core.text import printable
from autotune.health import diagnosis
from autotune.health.diagnosis.causes import Causes
from autotune.health.findings import Finding
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record


def diagnose(
    path: RunArgument,
    as_json: JsonOption = False,
    link_gbps: Annotated[
        float | None,
        option(
            "N",
            "A node's network rate in Gb/s, all ports together. Default: the rate that a log "
            "shows, or that of a live run's first node (its active RDMA ports, or else its "
            "fastest interface).",
        ),
    ] = None,
    check: CheckOption = False,
) -> None:
    """Judges the default's times, or the commonest label's if every imported log has one. Alarms
    come first, each with its evidence and what to try next. The exit status is 0 whatever is
    found, unless --check is given.

    Findings that are no alarms describe the run: bandwidth, regimes (which sizes latency and
    bandwidth limit), scaling, tails, network, launch_variables, cache and failed_candidates. What
    was timed only once keeps its kind, but is no alarm.

    --json prints "findings" and "labels". Each finding has kind, message, alarm, evidence and
    advice, and "cases" lists all that the text shortens. slow_nodes adds hosts and slowdown.
    scaling_break adds collective, nodes, ranks, efficiency and limit (node or network). The labels
    say whether the times are imported, replayed, loopback or oversubscribed.
    """
    if link_gbps is not None and not 0.001 <= link_gbps < math.inf:
        raise InputError(f"--link-gbps: {link_gbps:g} is not a link's rate. Write it like 400.")
    folder = RunFolder(path)
    record, measurements = (
        folder.read_record(),
        folder.read_measurements(whole=True, with_raw=True),
    )
    findings = diagnosis.diagnose(record, measurements, link_gbps=link_gbps)
    if not findings:
        raise InputError(f"{path} has no times to diagnose. Finish the run, or give another.")
    if as_json:
        listed = [finding.to_json() for finding in findings]
        print(json.dumps({"findings": listed, "labels": record.system.labels}, indent=2))
    else:
        print_findings(record, findings)
    if check and any(finding.is_alarm for finding in findings):
        raise typer.Exit(1)


def print_findings(record: Record, findings: Sequence[Finding]) -> None:
    alarms = sum(finding.is_alarm for finding in findings)
    verdict = plural(alarms, "alarm") if alarms else "No alarms"
    _say(f"{verdict} on {record.system.name}.", style="bold red" if alarms else "bold green")
    for label in record.system.labels:
        if label != "imported":
            _say(_CAVEATS.get(label, label), style="dim")
    if not record.finished:
        _say("This run is not finished.", style="dim")
    print_each(findings)


def print_each(findings: Sequence[Finding]) -> None:
    for finding in findings:
        print()
        _print_finding(finding)


def print_causes(record: Record) -> None:
    """Print the faults that the libraries' own lines show."""
    print_faults(Causes(record).alarms())


def print_faults(alarms: Iterable[Finding]) -> None:
    for alarm in alarms:
        _print_finding(alarm)
        print()


def _print_finding(finding: Finding) -> None:
    mark, style = ("! ", "bold yellow") if finding.is_alarm else ("", "bold")
    _say(mark + finding.message, later="  ", style=style)
    quotes = tuple(finding.details.get("lines", ()))
    for line in finding.evidence.splitlines():
        _say(line, first="  ", later="      ", is_whole=line.endswith(quotes))
    if finding.advice:
        _say(finding.advice, first="  Next: ", later="        ", style="cyan")


_CAVEATS = CAVEATS | {
    "oversubscribed": "Scales with more ranks than cores show the kernel's scheduler, so their "
    "times raise no alarm."
}


def _say(
    text: str, first: str = "", later: str = "", style: str | None = None, is_whole: bool = False
) -> None:
    """Wrap a text, but not a log's line or a command, which people search for or copy."""
    lines = textwrap.fill(
        re.sub("`.*?`", lambda command: command[0].replace(" ", "\0"), printable(text)),
        sys.maxsize if is_whole else shutil.get_terminal_size((120, 24)).columns,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
    console().print(lines.replace("\0", " "), style=style, soft_wrap=True)
