"""Commands that need only profiles: `show`, `explain` and `merge`."""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.documents import context_document, profile_document, rule_document
from autotune.cli.options import JsonOption, ProfileArgument, count_option, option
from autotune.cli.output import print_table
from autotune.core.cell import Cell, Scale, parse_collective
from autotune.core.choices import change_in_words, default_choices
from autotune.core.config import DEFAULT, Config
from autotune.core.domains import Domains
from autotune.core.errors import InputError, plural
from autotune.core.files import write_new
from autotune.core.json_output import print_json
from autotune.core.library import LIBRARIES
from autotune.core.system import CAVEATS, PARTITION, group_counts
from autotune.core.text import printable
from autotune.core.units import (
    format_duration,
    format_node_hours,
    format_size,
    format_size_range,
    parse_size,
)
from autotune.profile import merging
from autotune.profile.bridges import all_rules
from autotune.profile.catalog import is_catalog, load_listed, profile_files, tuned_at
from autotune.profile.code_variables import code_warnings
from autotune.profile.document import FILE_NAME, load_profile, to_json
from autotune.profile.job_facts import HARDWARE
from autotune.profile.model import RULE_COLUMNS, Profile, Rule, in_order, only_layout
from autotune.profile.overview import (
    bridge_evidence,
    contents_in_words,
    overview,
)
from autotune.profile.scale_range import count_spans
from autotune.profile.target import target_for


def show(
    path: Annotated[
        Path,
        typer.Argument(metavar="PROFILE", help="A profile, its run folder, or a folder of them."),
    ],
    nodes: Annotated[int | None, count_option("List the rules for this many nodes.")] = None,
    ranks: Annotated[int | None, count_option("List the rules for this many ranks.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Each rule has its speedup and 95% confidence interval, or is marked as unconfirmed. A
    profile for a range gets one row for each choice, with the counts at which that is measured
    and bridged. --nodes or --ranks lists the rules of one scale.

    For a folder of profiles it checks each in full, which `run` does not, and lists its library,
    hardware, partition, age and coverage. The age is that of the run, or else of the file.
    """
    if is_catalog(path):
        _show_folder(path, nodes, ranks, as_json)
        return
    profile = load_profile(path)
    rules = _rules_at(profile, nodes, ranks)
    for warning in code_warnings(profile.env):
        print(f"warning: {warning}", file=sys.stderr)
    _print_faults_of_run(profile)
    if as_json:
        print_json(profile_document(profile, rules))
    else:
        _print_profile(profile, rules, is_one_scale=bool(nodes or ranks))
    if profile.backend in LIBRARIES:
        sys.stdout.flush()
        target = target_for(profile.backend)
        knob_hazards = target.knob_warnings(profile, profile.env)
        for hazard in (*knob_hazards, *target.safety_warnings(profile, rules)):
            print(f"warning: {hazard}", file=sys.stderr)


def _rules_at(profile: Profile, nodes: int | None, ranks: int | None) -> list[Rule]:
    return [rule for rule in all_rules(profile, nodes) if ranks in (None, rule.ranks)]


def _print_profile(profile: Profile, rules: Sequence[Rule], *, is_one_scale: bool) -> None:
    print(f"Profile for {profile.backend}: {contents_in_words(profile)}")
    if profile.scale_range:
        print("Range: {} to {}".format(*profile.scale_range))
    if profile.fingerprint:
        parts = (f"{k} ({v})" if "," in v else f"{k} {v}" for k, v in profile.fingerprint.items())
        print("Tuned with", ", ".join(parts))
    if timed := _conditions_in_words(profile.conditions):
        print("Timed", timed)
    if cost := profile.cost:
        counts = f"{plural(cost.launches, 'launch')}, {plural(cost.measurements, 'measurement')}"
        hours = "" if cost.node_hours is None else f" ({format_node_hours(cost.node_hours)})"
        print(f"Cost: {format_duration(cost.measured_s)}{hours}, {counts}")
    _print_context(profile)
    if "imported" in profile.labels:
        _print_labels(profile)
    if losses := profile.side_effects and profile.side_effects.worst_first():
        print()
        print_table(("slower cell", "speedup (95%)"), (tuple(map(str, loss)) for loss in losses))
        print(end="" if profile.has_rules else "\n")
    if not profile.has_rules:
        print("No rules: the library's own choice is kept for every call.")
        return
    print()
    if not rules:
        print("No rule is for that scale, so the library chooses there.")
    elif (profile.bridges or profile.scale_range) and not is_one_scale:
        print_table(*overview(rules))
        print(
            "\nBridged scales have no gain of their own. List one's rules with --nodes or --ranks."
        )
    else:
        rows = ((*rule.row(), _speedup(rule)) for rule in in_order(rules))
        print_table((*RULE_COLUMNS, "speedup (95%)"), rows, right=("nodes", "ranks"))


def _print_labels(profile: Profile) -> None:
    # These load the log readers, which no other profile needs.
    from autotune.cli.diagnose import print_each
    from autotune.health.importing import labels_behind

    if labels := labels_behind(profile):
        print_each(labels)
        print(end="" if profile.has_rules else "\n")


def _print_faults_of_run(profile: Profile) -> None:
    if profile.path and profile.path.with_name("run.json").is_file():
        # A profile alone is shown without these slow imports.
        from autotune.cli.diagnose import print_causes
        from autotune.runs.folder import RunFolder

        with suppress(InputError):  # The profile can be read without its record.
            print_causes(RunFolder(profile.path.parent).read_record())


def _show_folder(folder: Path, nodes: int | None, ranks: int | None, as_json: bool) -> None:
    rows, documents = [], []
    for name, path in profile_files(folder).items():
        try:
            profile = load_listed(name, path)
        except InputError as error:
            print(f"warning: passed over {printable(name)}: {error}", file=sys.stderr)
            continue
        for warning in code_warnings(profile.env):
            print(f"warning: {printable(name)}: {warning}", file=sys.stderr)
        tuned, rules = profile.fingerprint, _rules_at(profile, nodes, ranks)
        days = max(int((time.time() - tuned_at(path)) // 86400), 0)
        if as_json:
            documents.append({"name": name, "age_days": days} | profile_document(profile, rules))
        rows.append(
            (
                printable(name),
                tuned.get("library", f"any {profile.backend}"),
                ", ".join(tuned[key] for key in HARDWARE if key in tuned) or "any",
                tuned.get(PARTITION, "any"),
                plural(days, "day") if days else "today",
                _coverage(profile, rules),
            )
        )
    if not rows:
        raise InputError(f"{folder} holds no profile that can be read.")
    if as_json:
        print_json({"profiles": documents})
    else:
        print_table(("profile", "library", "hardware", "partition", "age", "coverage"), rows)


def _coverage(profile: Profile, rules: Sequence[Rule]) -> str:
    parts = ["no rules"]
    if rules:
        counts = {rule.nodes for rule in rules}
        scales = "1 node" if counts == {1} else f"{', '.join(count_spans(counts))} nodes"
        collectives = plural(len({rule.collective for rule in rules}), "collective")
        parts = [f"{collectives} on {scales}"]
    if profile.env:
        parts.append(plural(len(profile.env), "variable"))
    return "; ".join([*parts, *profile.labels])


def _speedup(rule: Rule) -> str:
    if rule.bridge:
        return "not measured"
    only = f", only in {rule.gains_only_in}" if rule.gains_only_in else ""
    return f"{rule.gain or rule.predicted or 'unconfirmed'}{only}"


def _conditions_in_words(conditions: Mapping[str, Any]) -> str:
    dtype, under_load = map(conditions.get, ("dtype", "under_load"))
    parts = [dtype and f"with {dtype}", under_load and "under load"]
    parts += [f"as {n} concurrent groups of {s}" for s, n in group_counts(conditions).items()]
    return ", ".join(filter(None, parts))


def _print_context(profile: Profile) -> None:
    if domains := Domains.of(profile.fingerprint):
        print(domains)
    for name, value in profile.env.items():
        mark = " (unconfirmed)" if profile.has_imported_env else ""
        print(f"For the whole job: {name}={value}{mark}")
    if profile.env_gain:
        print(f"In the cells expected to gain, against the untouched default: {profile.env_gain}")
    if profile.side_effects:
        print(f"Side effects: {profile.side_effects}")
    for label in profile.labels:
        print(CAVEATS[label])


def explain(
    path: ProfileArgument,
    collective: Annotated[str, typer.Argument(metavar="COLLECTIVE", help="Such as allreduce.")],
    size: Annotated[str, typer.Argument(metavar="SIZE", help="The whole buffer, such as 64KiB.")],
    ranks: Annotated[int, count_option("Ranks in all.")],
    nodes: Annotated[int | None, count_option("Default: as tuned for those ranks.")] = None,
    as_json: JsonOption = False,
) -> None:
    """For a bridged rule it names the measured scales on both sides and the spot checks. Where
    no rule applies it says why, such as that the scale is outside the tuned range.
    """
    profile, name = load_profile(path), parse_collective(collective)
    if nodes and nodes > ranks:
        raise InputError(f"--nodes {nodes} is more than --ranks {ranks}. Give the ranks in all.")
    cell = Cell(
        collective=name,
        nodes=nodes or _nodes(profile, name, ranks),
        ranks=ranks,
        bytes=parse_size(size),
    )
    rule = profile.rule_for(cell)
    reasons = _evidence(rule) if rule else _why_no_rule(profile, cell)
    if own := _default_choice(profile, cell):
        change = change_in_words(own[1], rule.config if rule else DEFAULT)
        reasons.insert(0, f"At {format_size(own[0].bytes)}, as measured: {printable(change)}")
    if as_json:
        answer = {"rule": rule and rule_document(rule), "notes": reasons}
        answer["default_choice"] = own and dict(own[1])
        print_json(asdict(cell) | answer | context_document(profile))
        return
    print(f"{cell}: {rule.label() if rule else 'default'}", *reasons, sep="\n")
    _print_context(profile)


def _default_choice(profile: Profile, cell: Cell) -> tuple[Cell, Config] | None:
    """The library's own choice at the nearest size, if the profile still lies in its run."""
    from autotune.runs import journal

    if not profile.path or profile.path.name != FILE_NAME:
        return None
    try:
        own = default_choices(journal.read_reported(profile.path.with_name(journal.FILE_NAME)))
    except (InputError, OSError):  # The profile answers without its measurements.
        return None
    distances = {
        other: abs(math.log2(max(other.bytes, 1) / max(cell.bytes, 1)))
        for other in own
        if other.series == cell.series
    }
    nearest = min(distances, key=distances.__getitem__, default=None)
    # As far as a rule reaches past a measured size.
    return (nearest, own[nearest]) if nearest and distances[nearest] <= 1 else None


def _nodes(profile: Profile, collective: str, ranks: int) -> int:
    if layouts := profile.node_counts(collective, ranks):
        return only_layout(layouts, ranks, "--nodes")
    # No rule will be found, so this only names the scale.
    alike = next((rule for rule in all_rules(profile) if rule.ranks == ranks), None)
    if alike or not profile.scale_range:
        return alike.nodes if alike else 1
    first, last = profile.scale_range
    if first.nodes == last.nodes:
        return min(last.nodes, ranks)
    return -(-ranks * last.nodes // last.ranks)


def _evidence(rule: Rule) -> list[str]:
    lines = [f"Rule: {rule} ({rule.min_bytes} to {rule.max_bytes} bytes): {rule.config}"]
    if rule.bridge:
        return [*lines, bridge_evidence(rule.bridge)]
    if rule.predicted:
        return [*lines, f"Evidence: none. Never measured, only {rule.predicted} by the model."]
    if rule.gain is None:
        return [*lines, "Evidence: none. This rule has not been confirmed by measurement."]
    sizes = ", ".join(map(format_size, rule.measured_bytes))
    launches = plural(rule.gain.launches, "fresh launch")
    lines.append(
        f"Evidence: {rule.gain.speedup:.2f}x as fast as the default (95% interval "
        f"{rule.gain.low:.2f} to {rule.gain.high:.2f}) in {launches}"
        f"{f', measured at {sizes}' if sizes else ''}."
    )
    if rule.checked_bytes:
        lines.append(f"It was no slower at {', '.join(map(format_size, rule.checked_bytes))}.")
    if rule.gains_only_in:
        lines.append(f"It gains only in {rule.gains_only_in}, and is no slower in the other.")
    return lines


def _why_no_rule(profile: Profile, cell: Cell) -> list[str]:
    related = in_order(rule for rule in all_rules(profile) if rule.collective == cell.collective)
    here = [
        format_size_range(r.min_bytes, r.max_bytes) for r in related if r.series == cell.series
    ]
    if here:
        return [f"No rule covers this size. At this scale the rules cover: {'; '.join(here)}."]
    if not related:
        return [f"No rule covers {cell.collective}, so the library chooses."]
    if profile.scale_range and _is_past(cell.scale, *profile.scale_range):
        return [
            "This scale is outside the tuned range, {} to {}, and nothing is extrapolated. "
            "Tune a wider range with: autotune tune --from DIR".format(*profile.scale_range)
        ]
    scales = sorted({rule.scale for rule in related})
    listed = "; ".join(map(str, scales))
    if profile.bridges:
        listed = f"{', '.join(count_spans(scale.ranks for scale in scales))} ranks"
        if len({scale.nodes for scale in scales}) > 1:
            listed = f"{', '.join(count_spans(scale.nodes for scale in scales))} nodes"
    return [f"No rule covers this scale. Rules for {cell.collective} are for: {listed}."]


def _is_past(scale: Scale, first: Scale, last: Scale) -> bool:
    return not (
        first.nodes <= scale.nodes <= last.nodes and first.ranks <= scale.ranks <= last.ranks
    )


def merge(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PROFILE", help="Profiles, or their run folders.")
    ],
    out: Annotated[Path | None, option("FILE", "A new file. Default: standard output.")] = None,
) -> None:
    """Evidence and labels are kept, and costs are added up. It refuses different backends,
    variables or fingerprints, overlapping rules that choose differently, and a replayed profile
    with one that is not.

    Where overlapping rules agree, the one with more launches keeps the shared sizes. Where bridges
    overlap, the one with the narrower gap does. A uniform choice stays only if every profile has
    it. So do dtype and under_load, with a warning where they differ. Each scale keeps its highest
    count of concurrent groups.
    """
    merged = merging.merge([load_profile(path) for path in paths])
    if out is None:
        print(to_json(merged), end="")
        return
    write_new(out, to_json(merged), "--out")
    print(f"{out}: {contents_in_words(merged, with_scales=True)}")
