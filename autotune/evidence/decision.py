"""The profile that a run's record and measurements give. Nothing else decides what ships."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from autotune.core.cell import AVERAGED, Cell, plain
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.measurement import Measurement, Pair, Phase
from autotune.core.measurement_set import Measurements
from autotune.evidence.bridges import bridges_confirmed
from autotune.evidence.confirmation import Confirmed, Evidence, confirm
from autotune.evidence.imported_rules import suggest_rules
from autotune.evidence.launch_knobs import EnvEvidence
from autotune.evidence.reach import CheckResult, Reach
from autotune.evidence.side_effects import side_effects
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Profile, Rule
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record, RunKind


class RuleEvidence:
    """What the confirmation launches show of the search's choices."""

    def __init__(self, record: Record, measurements: Measurements) -> None:
        self._record, env = record, record.tune.launch_knobs.env
        self.choices = {
            choice.cell: choice
            for choice in record.tune.search.choices
            if measurements.allows(choice.cell, choice.config, env)
        }
        searched = measurements.comparisons(env, Phase.SEARCH).candidates
        self.usual = Evidence(measurements.comparisons(env, Phase.CONFIRM), searched)
        self.reach = Reach(measurements, env, self.usual)

    def confirmed(self, *bad: CheckResult) -> Confirmed:
        """Test the choices, as far as they reach without a check that has a bad result."""
        kept, grid = self.reach.cut_back(self.choices.values(), self._record.all_cells(), *bad)
        return confirm(self.usual, kept, grid, self._record.settings.margin)

    def refuted_by_variants(self) -> set[Pair]:
        """The choices that lose at their own size, in a fresh heap or another kind of call."""
        return {
            (cell, choice.config)
            for cell, choice in self.choices.items()
            if any(check.cell == cell for check in self.reach.checks(choice, CheckResult.FAILS))
        }


def rules_confirmed(record: Record, measurements: Measurements) -> list[Rule]:
    evidence = RuleEvidence(record, measurements)
    return [
        evidence.reach.described(
            rule, (evidence.choices[c] for c in rule.measured_cells()), record.settings.margin
        )
        for rule in evidence.confirmed(CheckResult.FAILS, CheckResult.OPEN).rules
    ]


def derive_profile(record: Record, measurements: Measurements) -> Profile:
    """Decide a run's profile. That of a kind that has none is empty, and must not be saved."""
    profile = _empty_profile(record)
    if record.kind is RunKind.IMPORT:
        rules, _, env = suggest_rules(record, measurements)
        return replace(profile, rules=rules, env={n: str(value) for n, value in env.items()})
    if record.kind is RunKind.TUNE:
        profile = _as_it_had_finished(record, measurements) or _bridged(record, measurements)
    return replace(
        profile,
        uniform=uniform_choices(measurements.under(Config(profile.env)), profile.rules),
        conditions={} if "replayed" in profile.labels else record.conditions(),
        cost=record.cost,
    )


def profile_of(folder: RunFolder, record: Record, measurements: Measurements) -> Profile:
    """Load a run's profile, or derive it if the file is not there."""
    if folder.profile_path.exists():
        return load_profile(folder.profile_path)
    return derive_profile(record, measurements)


def restore_profile(folder: RunFolder) -> None:
    """Write the profile again, if the run had written one and it is lost."""
    record = folder.read_record()
    had_one = record.kind.has_profile and (record.finished or record.stopped)
    if had_one and not folder.profile_path.exists():
        measurements = Measurements(folder.read_journal())
        if folder.lost_measurements(record, len(measurements)):
            raise InputError(
                f"{folder.profile_path} is lost, and cannot be rebuilt from a part of the "
                "measurements. Restore either file from a copy."
            )
        save_profile(derive_profile(record, measurements), folder.profile_path)


def decide_winners(record: Record, measurements: Measurements) -> Profile:
    """Keep the environment and its rules, or else the best part of it that holds alone."""
    profile = _empty_profile(record)
    knobs, rules = record.tune.launch_knobs, rules_confirmed(record, measurements)
    if not knobs.env:
        return replace(profile, rules=tuple(rules))
    for env in (knobs.env, *knobs.parts_of_env()):
        evidence = EnvEvidence(record, measurements, env)
        proven = evidence.proven(rules) if env == knobs.env else []
        if not evidence.objection(proven):
            variables = {name: str(value) for name, value in env.items()}
            return replace(
                profile,
                env=variables,
                env_gain=evidence.gain(proven),
                side_effects=side_effects(record.tune.side_effects, measurements, env, proven),
                rules=tuple(proven),
            )
    return profile


def _bridged(record: Record, measurements: Measurements) -> Profile:
    profile = decide_winners(record, measurements)
    bridges = bridges_confirmed(record, measurements, profile.rules)
    return replace(profile, rules=record.marked(profile.rules), bridges=bridges)


def _empty_profile(record: Record) -> Profile:
    system = record.system
    return Profile(
        backend=system.backend,
        fingerprint=system.fingerprint,
        labels=system.labels,
        scale_range=record.scale_range,
        assumptions=record.settings.assumptions(),
    )


def _as_it_had_finished(record: Record, measurements: Measurements) -> Profile | None:
    """Rebuild the profile of a reopened run's earlier finish, less what has since failed."""
    if not (earlier := record.earlier_finish):
        return None
    before = _bridged(
        replace(
            record,
            tune=earlier.stages,
            edge_cells=earlier.edge_cells,
            added_cells=earlier.added_cells,
        ),
        measurements.up_to(earlier.launches),
    )
    if measurements.fault_under(Config(before.env)):
        return None
    rules = (r for r in before.rules if not measurements.is_banned(r.collective, r.config))
    bridges = (b for b in before.bridges if not measurements.is_banned(b.collective, b.config))
    return replace(before, rules=tuple(rules), bridges=tuple(bridges))


def uniform_choices(
    measurements: Iterable[Measurement], rules: Sequence[Rule]
) -> dict[str, Config]:
    """Find the collectives whose every measured cell runs one choice, by rule or by default."""
    own_choices: dict[str, dict[Cell, Config | None]] = defaultdict(dict)
    for m in measurements:
        if m.time_us and not m.config:
            own_choices[m.cell.collective][m.cell] = m.ran
    # Nor can one reduction be told from the other.
    apart = {plain(r.collective) for r in rules if r.only_sums or r.collective in AVERAGED}
    uniform = {}
    for collective, config in dict.fromkeys((rule.collective, rule.config) for rule in rules):
        # A channel count cannot be set for one collective without the plugin.
        if set(config) != {"algorithm", "protocol"} or plain(collective) in apart:
            continue
        alike = [rule for rule in rules if rule.config == config]
        cells = own_choices[collective].items()
        # What ran also names the channels that it used.
        others = [cell for cell, own in cells if not (own and config.items() <= own.items())]
        if all(any(rule.covers(cell) for rule in alike) for cell in others):
            uniform[collective] = config
    return uniform
