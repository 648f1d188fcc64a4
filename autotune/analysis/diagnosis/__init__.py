"""What a run's times say about the health of the machine."""

from collections.abc import Sequence

from autotune.analysis.findings import Finding
from autotune.core.measurement import Measurement
from autotune.store.folder import Record


def diagnose(record: Record, measurements: Sequence[Measurement]) -> list[Finding]:
    """Alarms first, then descriptions. Read the measurements with their raw samples."""
    return [
        Finding(kind="failed_run", message=f"{source.name} failed.", evidence=source.failure)
        for source in record.sources
        if source.failure
    ]
