"""What a run's times say about the health of the machine. docs/diagnose.md gives the limits."""

from collections.abc import Sequence

from autotune.core.measurement import Measurement
from autotune.health.diagnosis.cliffs import cliff_findings
from autotune.health.diagnosis.curves import (
    Machine,
    curves_by_hosts,
    default_timings,
    pooled_curves,
)
from autotune.health.diagnosis.faults import fault_findings
from autotune.health.diagnosis.labels import label_findings
from autotune.health.diagnosis.nodes import node_findings
from autotune.health.diagnosis.rates import rate_findings
from autotune.health.diagnosis.scaling import scaling_findings
from autotune.health.diagnosis.tails import tail_findings
from autotune.health.findings import Finding
from autotune.runs.record import Record


def diagnose(
    record: Record, measurements: Sequence[Measurement], *, link_gbps: float | None = None
) -> list[Finding]:
    """Alarms, the most serious first, then descriptions. Tails need the measurements' raw samples.

    `link_gbps` is a node's network rate, in place of the one that a live run detected.
    """
    machine, timings = Machine(record, link_gbps), default_timings(measurements)
    pooled, by_hosts = pooled_curves(timings), curves_by_hosts(record, timings)
    findings = [
        *fault_findings(record, measurements),
        *label_findings(record, measurements),
        *node_findings(by_hosts, record.system.metadata.get("screen", {})),
        *rate_findings(pooled, machine),
        *scaling_findings(pooled, machine),
        *cliff_findings(by_hosts, machine),
        *tail_findings(timings, machine),
    ]
    return sorted(findings, key=lambda finding: not finding.is_alarm)
