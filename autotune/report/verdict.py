"""What a run comes to, in the words that the terminal, the report and the figures share."""

import shlex
from collections import Counter
from dataclasses import dataclass, replace
from statistics import geometric_mean

from autotune.core.bandwidth import format_gbs
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.gain import Gain
from autotune.core.grouping import grouped
from autotune.core.library import traits_of
from autotune.core.system import CAVEATS
from autotune.core.units import (
    format_duration,
    format_node_hours,
    format_size,
    format_size_range,
    format_time_us,
)
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.health.findings import first_names
from autotune.profile.bridges import bridged_scales
from autotune.profile.model import side_effect_warnings
from autotune.profile.side_effects import SideEffects
from autotune.report.grid import any_oversubscribed, collective_order
from autotune.report.health import curve_ends
from autotune.report.skipped import skipped_in_brief
from autotune.report.unshipped import not_shipped
from autotune.report.view.summary import Summary
from autotune.runs.record import RunKind
from autotune.verification.result import counts_in_words

_MAX_PLACES = 3
_CAVEATS_WITHOUT_GAINS = {
    "imported": "Imported from other benchmarks' logs. Nothing was measured here.",
    "oversubscribed": "Oversubscribed scales have more ranks than cores, so their times show "
    "the scheduler as much as the network.",
}
_CHANGED = (Outcome.FASTER, Outcome.SLOWER)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    headline: str
    facts: dict[str, str]
    """Answers under their headings: how much, where, how sure, at what cost."""
    command: str | None
    """None when the profile would change nothing."""
    caveats: dict[str, str]
    is_gain: bool
    purpose: str = "Use it"
    """What the command is for."""
    warns_of: tuple[str, ...] = ()
    """The headings of the facts that speak against the profile."""


def verdict(summary: Summary) -> Verdict:
    if summary.kind.tests_profile:
        found = _tuning(summary) if summary.kind is RunKind.TUNE else _verification(summary)
    else:
        found = _sweep(summary) if summary.compares else _health(summary)
    if not summary.is_whole:
        lost = {"Cost": _cost(summary), "Careful": "The figures here show only what is left."}
        found = replace(found, headline="Measurements are missing", facts=lost, is_gain=False)
    facts = {heading: answer for heading, answer in found.facts.items() if answer}
    replayed = " (replayed)" if summary.basis is Basis.REPLAYED else ""
    return replace(found, headline=found.headline + replayed, facts=facts)


def ratio_name(summary: Summary) -> str:
    if summary.kind.tests_profile:
        replayed = ", replayed" if summary.basis is Basis.REPLAYED else ""
        return f"Tuned time / default time{replayed}"
    return "Best labelled time / default time, unconfirmed"


def _verification(summary: Summary) -> Verdict:
    headline, facts = "The verification ended without a verdict", {}
    if stored := summary.verification:
        headline = f"Verification {'passed' if stored.passed else 'not passed'}"
        faster = [result for result in summary.cells if result.outcome is Outcome.FASTER]
        facts = {
            "Verdicts": f"{counts_in_words(stored.counts)}.",
            "Where": _where(summary, faster),
            "Loses": " ".join(f"The rule for {loss}." for loss in stored.losses),
        }
    facts |= {"Cost": _cost(summary), "Launch knobs": _launch_settings(summary)}
    return Verdict(
        headline=headline,
        facts=facts,
        command=None,
        caveats=_caveats(summary),
        is_gain=False,
        warns_of=("Loses",),
    )


def _health(summary: Summary) -> Verdict:
    found, alarms = curve_ends(summary), summary.alarms
    has_failed = summary.faults or any(source.failure for source in summary.sources)
    facts = {"Health": alarms[0].message if alarms else ""}
    if alarms[1:]:
        facts["Health"] += f" And {len(alarms) - 1:,} more."
    headline = f"{plural(len(alarms), 'problem')} found" if alarms else "No problem found"
    if has_failed and not alarms:
        headline = "Some measurements failed"
    if found:
        fastest = max(found, key=lambda reach: reach.peak_gbs)
        quickest = min(found, key=lambda reach: reach.latency_us)
        rate = format_gbs(fastest.peak_gbs)
        headline += f"; bus bandwidth peaks at {rate}"
        facts["Bus bandwidth"] = f"Up to {rate}, for {fastest.peak}."
        tests = Counter((source.collective, source.ranks) for source in summary.sources)
        if tests[fastest.peak.collective, fastest.peak.ranks] > 1:
            facts["Bus bandwidth"] += " That is the median of the logs."
        facts["Latency"] = f"From {format_time_us(quickest.latency_us)}, for {quickest.smallest}."
    elif any(result.rival for result in summary.cells):
        headline = headline if alarms else "No default to compare with"
        facts["Next"] = "Every log is labelled. Import one of the default with them to compare."
    elif not alarms:
        headline = "No cell was measured"
    facts |= {"Read": _read(summary), "Cost": _cost(summary)}
    return Verdict(
        headline=headline, facts=facts, command=None, caveats=_caveats(summary), is_gain=False
    )


def _sweep(summary: Summary) -> Verdict:
    compared = [result for result in summary.cells if result.ratio]
    faster = [result for result in compared if result.config]
    speedups = {result.cell: 1 / (result.ratio or 1) for result in faster}
    headline, facts = "Unconfirmed: no labelled configuration beat the default", {}
    if faster:
        best, average = (
            max(speedups, key=speedups.__getitem__),
            " on average" if faster[1:] else "",
        )
        headline = (
            f"Unconfirmed: {geometric_mean(speedups.values()):.2f}x faster{average} "
            f"in {len(faster):,} of {plural(len(compared), 'cell')}"
        )
        facts["How much"] = f"Up to {speedups[best]:.2f}x in the logs, for {best}."
        facts["Where"] = f"Looks faster in {_places(faster)}."
    facts["How sure"] = (
        "Not sure. Launches differ by themselves, and the best of several noisy times "
        "overstates the gain."
    )
    facts["Read"] = _read(summary)
    is_sound = not any(alarm.blocks_tuning for alarm in summary.alarms)
    can_verify = is_sound and (summary.profile.rules or summary.profile.env)
    return Verdict(
        headline=headline,
        facts=facts,
        command=f"autotune verify {_profile_argument(summary)}" if can_verify else None,
        purpose="Confirm it",
        caveats=_caveats(summary),
        is_gain=False,
    )


def _read(summary: Summary) -> str:
    if not summary.sources:
        return ""
    files = {source.file for source in summary.sources}
    failed = sum(bool(source.failure) for source in summary.sources)
    return f"{plural(len(summary.cells), 'cell')} from {plural(len(files), 'file')}." + (
        f" {plural(failed, 'run')} ended early." if failed else ""
    )


def _tuning(summary: Summary) -> Verdict:
    measured = [result for result in summary.cells if result.has_time]
    faster = [result for result in measured if result.outcome is Outcome.FASTER]
    deploys = summary.profile.has_rules or bool(summary.profile.env)
    facts = {
        "How much": _how_much(summary, measured, faster),
        "Where": _where(summary, faster),
        "Scales": _scales(summary, measured) if summary.is_range else "",
        "Served by": _served_by(summary),
        "Could not run": " ".join(
            f"No candidate for {', '.join(collectives)}: {why}."
            for why, collectives in summary.unavailable.items()
        ),
        "Not searched": _not_searched(summary) if measured else "",
        "Not shipped": not_shipped(summary),
        "How sure": _how_sure(summary) if measured else "",
        "Cost": _cost(summary),
        "Launch knobs": _launch_settings(summary),
        "Side effects": _side_effects(summary),
        "Refused": " ".join(summary.refusals),
        "Skipped": skipped_in_brief(summary.skipped_knobs),
    }
    return Verdict(
        headline=_headline(summary, measured, faster),
        facts=facts,
        command=_command(summary) if deploys else None,
        caveats=_caveats(summary),
        is_gain=bool(faster or (measured and summary.profile.env_gain)),
        warns_of=("Side effects",) if side_effect_warnings(summary.profile) else (),
    )


def _headline(summary: Summary, measured: list[CellResult], faster: list[CellResult]) -> str:
    profile = summary.profile
    if not measured:
        return "No cell was measured"
    is_partial = len(measured) < len(summary.cells)
    scope = f"over the {len(measured):,} measured" if is_partial else "overall"
    if faster:
        share = f"in {len(faster):,} of {plural(len(summary.cells), 'cell')}"
        speedups = [result.gain.speedup for result in faster if result.gain]
        if not speedups:
            return f"Faster {share}"
        average = " on average" if len(speedups) > 1 else ""
        overall = f", {overall_speedup(summary):.2f}x {scope}" if faster != measured else ""
        return f"{geometric_mean(speedups):.2f}x faster{average} {share}{overall}"
    if profile.env_gain:
        return (
            f"{profile.env_gain.speedup:.2f}x faster where launch knobs matter, "
            f"{overall_speedup(summary):.2f}x {scope}"
        )
    if profile.rules or profile.env:
        return "No gain was confirmed in any single cell"
    if summary.unavailable and not summary.candidates_tried:
        return "No candidate could run"
    if not summary.is_conclusive:
        return "No gain is confirmed yet"
    return "The default is already best of what was searched"


def overall_speedup(summary: Summary) -> float:
    """The geometric mean of the confirmed figures, in which any other cell counts as 1."""
    measured = [result for result in summary.cells if result.has_time]
    # If no cell is confirmed by itself, none is selected, and each counts as it was measured.
    all_count = summary.profile.env_gain and all(r.outcome is not Outcome.FASTER for r in measured)
    speedups = [
        r.gain.speedup if r.gain and (all_count or r.outcome in _CHANGED) else 1 for r in measured
    ]
    return geometric_mean(speedups or [1])


def _how_much(summary: Summary, measured: list[CellResult], faster: list[CellResult]) -> str:
    gains = [(result.gain, result.cell) for result in faster if result.gain]
    if not gains:
        if not measured or summary.profile.rules or summary.profile.env:
            return ""
        if summary.unavailable and not summary.candidates_tried:
            return "No algorithm was compared with the default, so nothing changes."
        if summary.refusals:
            return "Only launch knobs that were refused showed a gain, so nothing changes."
        if not summary.is_conclusive:
            return "The run could neither confirm nor rule out a gain, so nothing changes."
        return "Nothing tried beat the default by a confirmed margin, so nothing changes."
    best, cell = max(gains, key=lambda pair: pair[0].speedup)
    sentences = [f"Up to {best}, for {cell}."]
    if len(measured) > 1:
        cells, overall = f"{len(measured):,} {summary.basis} cells", overall_speedup(summary)
        sentences.append(f"The geometric mean over all {cells} is {overall:.2f}x.")
    return " ".join(sentences)


def _places(results: list[CellResult]) -> str:
    counts = Counter(result.cell.collective for result in results)
    names = sorted(counts, key=lambda name: (-counts[name], collective_order(name)))
    places = ", ".join(f"{name} ({plural(counts[name], 'cell')})" for name in names[:_MAX_PLACES])
    if names[_MAX_PLACES:]:
        places += f" and {plural(len(names) - _MAX_PLACES, 'more collective')}"
    return places


def _where(summary: Summary, faster: list[CellResult]) -> str:
    counts = Counter(result.outcome for result in summary.cells)
    wordings = {
        Outcome.SLOWER: "Slower in {}.",
        Outcome.DEFAULT_KEPT: "Default kept in {}.",
        Outcome.UNAFFECTED: f"Unaffected in {{}}{_unaffected_sizes(summary)}.",
        Outcome.FAILED: "The default failed in {}.",
        Outcome.PREDICTED: "Only predicted in {}.",
        Outcome.BRIDGED: "Bridged in {}.",
        Outcome.NOT_MEASURED: "Nothing measured in {}.",
    }
    rest = [
        wording.format(plural(counts[outcome], "cell"))
        for outcome, wording in wordings.items()
        if counts[outcome]
    ]
    return " ".join([f"Faster in {_places(faster)}.", *rest] if faster else rest)


def _scales(summary: Summary, measured: list[CellResult]) -> str:
    profile, timed = summary.profile, {result.cell.scale for result in measured}
    asked = "From {} to {}: ".format(*profile.scale_range) if profile.scale_range else ""
    bridged = len(bridged_scales(profile) - timed)
    counts = f"{asked}{plural(len(timed), 'scale')} measured"
    if not bridged:
        return f"{counts}, and none bridged."
    checks = plural(len(summary.spot_checked), "spot check")
    return (
        f"{counts} and {bridged:,} bridged, with {checks}. "
        "The figures are for the measured ones only."
    )


def _served_by(summary: Summary) -> str:
    """Which part of the library served each collective by default, if it has several."""
    served: dict[str, list[str]] = summary.system.metadata.get("served_by", {})
    if len(served) == 1:
        return f"{next(iter(served))}, in every collective of the default."
    return " ".join(f"{name}: {', '.join(collectives)}." for name, collectives in served.items())


def _not_searched(summary: Summary) -> str:
    """What the headline says nothing about."""
    gaps = []
    if unmeasured := [r for r in summary.cells if r.outcome is Outcome.NOT_MEASURED]:
        sizes = [result.cell.bytes for result in unmeasured]
        span = format_size_range(min(sizes), max(sizes))
        gaps.append(f"{_places(unmeasured)}, at {span}")
    if (untried := summary.candidates - summary.candidates_tried) > 0:
        gaps.append(f"{untried:,} of {plural(summary.candidates, 'candidate')}")
    if summary.untried_knobs:
        gaps.append(first_names(summary.untried_knobs))
    if summary.only_knobs:
        gaps.append(f"any knob but {', '.join(summary.only_knobs)}")
    return f"{'; '.join(gaps)}." if gaps else ""


def _side_effects(summary: Summary) -> str:
    found = summary.profile.side_effects
    if not found:
        return ""
    sentences = [str(found), "A larger --budget screens them." if found.unscreened else ""]
    if found.slower[1:]:
        by_collective = grouped(found.worst_first(), lambda loss: loss[0].collective)
        sentences.append(f"By collective: {'; '.join(map(_costs, by_collective.values()))}.")
    if found.is_costly:
        sentences += [_cost_alone(knob, alone) for knob, alone in summary.knob_costs.items()]
        if len(summary.profile.env) > 1 and not summary.knob_costs:
            sentences.append("The knobs were not timed one by one.")
    return " ".join(filter(None, sentences))


def _cost_alone(knob: Config, alone: SideEffects) -> str:
    if by_collective := grouped(alone.worst_first(), lambda loss: loss[0].collective):
        cost = f"slows {'; '.join(map(_costs, by_collective.values()))}"
    else:
        cost = f"has a speedup of {alone.mean} there" if alone.mean else "was not timed enough"
    return f"Alone, {knob.label()} {cost}."


def _costs(losses: list[tuple[Cell, Gain]]) -> str:
    """The sizes at which one collective loses, and its worst loss, which comes first."""
    (cell, gain), sizes = losses[0], [cell.bytes for cell, _ in losses]
    span = format_size_range(min(sizes), max(sizes)) if sizes[1:] else format_size(cell.bytes)
    return f"{cell.collective} at {span}, up to {1 / gain.speedup:.2f} times as long"


def _unaffected_sizes(summary: Summary) -> str:
    changed = [r.cell.bytes for r in summary.cells if r.outcome in _CHANGED]
    below = [
        r.cell.bytes
        for r in summary.cells
        if r.outcome is Outcome.UNAFFECTED and r.cell.bytes < min(changed, default=0)
    ]
    return f", including every measured size up to {format_size(max(below))}" if below else ""


def _how_sure(summary: Summary) -> str:
    rules = summary.profile.rules
    gains: list[Gain] = [rule.gain for rule in rules if rule.gain]
    level = [gain for gain in gains if summary.profile.env and gain.low < 1]
    gains = [gain for gain in gains if gain not in level]
    launch = "simulated launch" if summary.basis is Basis.REPLAYED else "fresh launch"
    sentences = []
    if gains:
        launches = [gain.launches for gain in gains]
        least = "at least " if min(launches) < max(launches) else ""
        sentences.append(
            f"{plural(len(gains), 'rule')} beat the default in {least}"
            f"{plural(min(launches), launch)}. Figures and their 95% intervals come "
            "from those launches alone."
        )
    if level:
        sentences.append(
            f"{plural(len(level), 'rule')} beat the library's choice under the launch knobs, "
            "but not clearly the default."
        )
    heaps = Counter(rule.gains_only_in for rule in rules if rule.gains_only_in)
    sentences += [f"Faster only in {heap}: {plural(n, 'rule')}." for heap, n in heaps.items()]
    if env_gain := summary.profile.env_gain:
        sentences.append(
            "The launch knobs beat the untouched default in "
            f"{plural(env_gain.launches, 'pair')} of fresh launches."
        )
    if predicted := sum(bool(rule.predicted) for rule in rules):
        sentences.append(f"Predicted, never measured: {plural(predicted, 'rule')}.")
    if unconfirmed := len(rules) - len(gains) - len(level) - predicted:
        sentences.append(f"Unconfirmed: {plural(unconfirmed, 'rule')}.")
    if summary.noise is not None:
        sentences.append(f"Noise: the default differed from itself by {summary.noise:.1%}.")
    return " ".join(sentences)


def _cost(summary: Summary) -> str:
    cost = summary.profile.cost
    if cost is None or summary.kind is RunKind.IMPORT:
        return ""
    clock = "simulated time" if "replayed" in _labels(summary) else "measuring"
    hours = format_node_hours(summary.node_hours or 0)
    return (
        f"{format_duration(cost.measured_s)} of {clock}, {hours}: "
        f"{plural(cost.measurements, 'measurement')} in {plural(cost.launches, 'launch')}."
    )


def _launch_settings(summary: Summary) -> str:
    env, gain = summary.profile.env, summary.profile.env_gain
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in env.items())
    if not settings or gain is None:
        return settings
    means = "these and the rules" if summary.profile.rules else "these"
    return f"{settings}. With {means}, {gain} in the cells that were expected to gain."


def _profile_argument(summary: Summary) -> str:
    path = str(summary.profile.path or summary.folder / "profile.json")
    if path.startswith("-"):  # It would be read as an option.
        path = f"./{path}"
    return shlex.quote(path)


def _command(summary: Summary) -> str:
    launcher = "torchrun" if traits_of(summary.profile.backend).uses_torch else "mpiexec"
    return f"autotune run {_profile_argument(summary)} -- {launcher} ..."


def _labels(summary: Summary) -> list[str]:
    implied = ["oversubscribed"] if any_oversubscribed(summary) else []
    return [*summary.system.labels, *summary.profile.labels, *implied]


def _caveats(summary: Summary) -> dict[str, str]:
    wordings = CAVEATS if summary.compares else CAVEATS | _CAVEATS_WITHOUT_GAINS
    return {label: wordings.get(label, label) for label in _labels(summary)}
