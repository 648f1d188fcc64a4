"""What a run says about the health of the machine. The limits are round figures, not fitted."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.core.measurement import Measurement
from autotune.health.diagnosis.causes import Causes
from autotune.health.diagnosis.cliffs import cliff_findings
from autotune.health.diagnosis.curves import (
    Machine,
    curves_by_hosts,
    default_timings,
    pooled_curves,
)
from autotune.health.diagnosis.faults import fault_findings
from autotune.health.diagnosis.labels import label_findings
from autotune.health.diagnosis.nodes import run_findings
from autotune.health.diagnosis.rates import rate_findings, slow_network
from autotune.health.diagnosis.scaling import scaling_findings
from autotune.health.diagnosis.tails import heavy_tails, tail_descriptions
from autotune.health.findings import Finding
from autotune.runs.agreement import agreeing
from autotune.runs.record import Record


def diagnose(
    record: Record, measurements: Sequence[Measurement], *, link_gbps: float | None = None
) -> list[Finding]:
    """Alarms, with causes first, then descriptions. Tails need the measurements' raw samples.

    `link_gbps` is a node's network rate, in place of the one that a live run or a log showed.
    """
    machine, causes = Machine(record, link_gbps), Causes(record)
    measurements = [m for m in measurements if m.cell.ranks > 1]
    kept, left_out = agreeing(measurements)
    timings = default_timings(kept)
    # What is slow under a known fault is its symptom, and no alarm of its own.
    unexplained = [m for m in timings if not causes.behind(m)]
    pooled = pooled_curves(timings)
    judged = pooled if len(unexplained) == len(timings) else pooled_curves(unexplained)
    if slow := list(slow_network(judged, machine)):
        unexplained = [m for m in unexplained if m.cell.nodes == 1]
        judged = [curve for curve in judged if curve.scale.nodes == 1]
    findings = [
        *causes.alarms(),
        *fault_findings(record, measurements),
        *run_findings(record, measurements, causes),
        *slow,
        *label_findings(record, kept),
        *causes.descriptions(),
        *rate_findings(pooled, machine, left_out),
        *scaling_findings(pooled, judged, machine),
        *cliff_findings(curves_by_hosts(record, unexplained), machine),
        *heavy_tails(unexplained, machine),
        *tail_descriptions(timings),
    ]
    if not any(finding.blocks_tuning for finding in findings):
        findings = [replace(f, advice=f"{f.advice} {f.tuning_advice}".strip()) for f in findings]
    return sorted(findings, key=lambda finding: not finding.is_alarm)
