"""The confirmed gain that a profile or a run gives each of a job's calls."""

from dataclasses import dataclass, replace
from pathlib import Path

from autotune.core.cell import AVERAGE_OF, Cell
from autotune.core.errors import plural
from autotune.core.gain import Gain
from autotune.core.grouping import grouped
from autotune.core.measurement_set import Measurements
from autotune.core.system import CAVEATS
from autotune.evidence.cell_results import CellResult, Outcome, cell_results
from autotune.profile.bridges import all_rules
from autotune.profile.document import FILE_NAME, load_profile
from autotune.profile.model import Bridge, Profile
from autotune.runs.folder import RunFolder
from autotune.workloads.model import Call


@dataclass(frozen=True, kw_only=True)
class CallGain:
    basis: str
    gain: Gain | None = None
    """None leaves the call as it was traced."""
    is_covered: bool = True


def _uncovered(reason: str) -> CallGain:
    return CallGain(basis=reason, is_covered=False)


class Speedups:
    def __init__(self, profile: Profile, cells: tuple[CellResult, ...] = ()) -> None:
        self.profile = profile
        self.notes = [CAVEATS[label] for label in profile.labels if label in CAVEATS]
        if profile.env and not cells:
            self.notes.append(
                f"The profile's launch knobs ({', '.join(profile.env)}) are left out: their "
                "gain at each size is in the run's measurements. Give a run folder that has them."
            )
        timed = sorted((result for result in cells if result.has_time), key=lambda r: r.cell)
        self._series = grouped(timed, lambda result: result.cell.series)
        self._layouts = {*self._series, *(rule.series for rule in all_rules(profile))}
        self._only_sums = {rule.series for rule in all_rules(profile) if rule.only_sums}

    def effect(self, call: Call) -> CallGain:
        if call.is_uneven:
            return _uncovered(f"{call.name} follows no rule")
        if call.ranks is None or call.bytes is None:
            return _uncovered("size unknown" if call.ranks else "group size unknown: give --ranks")
        # Where averages were not tuned apart, the sum's rules and gains stand for both.
        names = {call.collective, AVERAGE_OF.get(call.collective)}
        layouts = {
            nodes
            for collective, nodes, ranks in self._layouts
            if collective in names and ranks == call.ranks and call.nodes in (None, nodes)
        }
        if len(layouts) != 1:
            return _uncovered("node count unknown: give --nodes" if layouts else "not measured")
        nodes = layouts.pop()
        note = (
            f"The trace gives no node count. Groups of {call.ranks} are taken to span "
            f"{plural(nodes, 'node')}, as in tuning. If they do not, give --nodes."
        )
        if call.nodes is None and note not in self.notes:
            self.notes.append(note)
        cell = Cell(collective=call.collective, nodes=nodes, ranks=call.ranks, bytes=call.bytes)
        average = replace(cell, collective=AVERAGE_OF.get(call.collective, call.collective))
        is_apart = average.series in self._layouts or cell.series in self._only_sums
        if average == cell or not is_apart or call.reduction == "sum":
            return self._at(cell)
        if call.reduction == "avg":
            return self._at(average)
        note = "The trace does not say which calls average, so the lesser of both gains is taken."
        if note not in self.notes:
            self.notes.append(note)
        both = self._at(cell), self._at(average)
        return min(both, key=lambda each: each.gain.speedup if each.gain else 1)

    def _at(self, cell: Cell) -> CallGain:
        results = self._series.get(cell.series, [])
        below = [result for result in results if result.cell.bytes <= cell.bytes][-1:]
        above = [result for result in results if result.cell.bytes >= cell.bytes][:1]
        rule = self.profile.rule_for(cell)
        if below and below == above:
            gain = _confirmed(below[0])
            return CallGain(basis="measured" if gain else "no confirmed gain", gain=gain)
        if rule and rule.bridge:
            return self._bridged(cell, rule.bridge)
        if rule:
            if rule.gain and rule.gain.is_worth_shipping(0):
                return CallGain(basis="its rule's gain", gain=rule.gain)
            return _uncovered("its rule is unconfirmed")
        if not (below and above):
            return _uncovered("not measured" if results else "no rule")
        # A neighbour's gain carries over only if launch knobs alone gave it.
        gains = [gain for each in below + above if not each.config and (gain := _confirmed(each))]
        least = min(gains, key=lambda gain: gain.speedup, default=None)
        if least and (len(gains) == 2 or least.speedup < 1):
            return CallGain(basis="the lesser of two measured sizes", gain=least)
        return CallGain(basis="no confirmed gain")

    def _bridged(self, cell: Cell, bridge: Bridge) -> CallGain:
        """Take the lesser gain of the same choice at the measured scales on both sides."""
        sides = [
            self.profile.rule_for(scale.cell(cell.collective, cell.bytes))
            for scale in bridge.between or ()
        ]
        gains = [r.gain for r in sides if r and r.gain and r.config == bridge.config]
        if len(gains) < 2 or not all(gain.is_worth_shipping(0) for gain in gains):
            return _uncovered("its rule is bridged, with no measured gain")
        note = f"The rules for {cell.scale} are bridged. No gain was measured at that scale."
        if note not in self.notes:
            self.notes.append(note)
        least = min(gains, key=lambda gain: gain.speedup)
        return CallGain(basis="bridged: the lesser of two measured scales", gain=least)


def _confirmed(result: CellResult) -> Gain | None:
    is_confirmed = result.outcome in (Outcome.FASTER, Outcome.SLOWER)
    return result.gain if is_confirmed and result.gain and result.gain.launches >= 2 else None


def load_speedups(path: Path) -> Speedups:
    profile = load_profile(path)
    folder = RunFolder(path if path.is_dir() else path.parent)
    has_times = folder.has_run() and folder.journal_path.exists()  # Not after `--keep none`.
    if not has_times or not (path.is_dir() or _needs_run(profile, folder)):
        return Speedups(profile)
    measurements = Measurements(folder.read_journal())
    return Speedups(profile, tuple(cell_results(folder.read_record(), measurements, profile)))


def _needs_run(profile: Profile, folder: RunFolder) -> bool:
    is_its_run = folder.profile_path.exists() and load_profile(folder.path) == profile
    return bool(profile.env) and is_its_run


def is_tuning_result(path: Path) -> bool:
    """Tell a profile or a run folder from a workload."""
    try:
        if path.is_dir():
            return (path / FILE_NAME).exists() or RunFolder(path).has_run()
        if path.name == FILE_NAME or not path.is_file():
            return path.name == FILE_NAME
        with path.open("rb") as file:
            head = file.read(4096).replace(b"\0", b"")
    except OSError:
        return False
    return b"traceEvents" not in head and (b'"rules"' in head or b'"format"' in head)
