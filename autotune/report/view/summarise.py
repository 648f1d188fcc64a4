"""From a run folder's measurements and profile to its summary."""

import math
import statistics

from autotune.core.config import Config
from autotune.core.measurement_set import Measurements
from autotune.evidence.across_launches import Survey
from autotune.evidence.cell_results import cell_results
from autotune.evidence.decision import profile_of
from autotune.health.diagnosis import diagnose
from autotune.health.diagnosis.tails import tails
from autotune.report.view.knob_effects import knob_effects
from autotune.report.view.summary import Summary
from autotune.report.view.timeline import timeline
from autotune.runs.folder import RunFolder
from autotune.runs.record import RunKind
from autotune.verification.result import read_verification


def summarise(folder: RunFolder) -> Summary:
    record = folder.read_record()
    measurements = Measurements(folder.read_measurements(with_raw=True))
    profile = profile_of(folder, record, measurements)
    verification = read_verification(folder, profile)
    profile = verification.profile if verification else profile
    lost = folder.lost_measurements(record, len(measurements))
    notes = [lost, None if record.finished else _unfinished(record.kind)]
    cells, env = cell_results(record, measurements, profile), Config(profile.env)
    timed = {result.cell for result in cells if result.has_time}
    controls = [abs(control.log_ratio) for control in measurements.comparisons(env).controls]
    is_tune = record.kind is RunKind.TUNE
    return Summary(
        folder=folder.path,
        kind=record.kind,
        system=record.system,
        profile=profile,
        cells=tuple(cells),
        faults=tuple(measurements.faults),
        noise=math.expm1(statistics.median(controls)) if controls and is_tune else None,
        is_conclusive=record.finished and record.tune.is_conclusive,
        is_whole=not lost,
        notes=(*filter(None, notes), *(note.text for note in record.notes)),
        knob_effects=knob_effects(Survey(measurements)),
        timeline=timeline(measurements, env, timed) if is_tune else (),
        findings=tuple(diagnose(record, list(measurements))),
        tails=tails(measurements.untouched()),
        sources=tuple(record.sources),
        verification=verification,
    )


def _unfinished(kind: RunKind) -> str:
    again = f" The same {kind} command continues it." if kind.can_resume else ""
    return f"This run is not finished.{again}"
