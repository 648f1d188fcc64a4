"""A run as flat records, which `pandas.DataFrame` takes, and as a picture in a notebook."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.core.json_output import json_data
from autotune.core.measurement import Measurement
from autotune.report.figures import figures
from autotune.report.tables import cell_rows
from autotune.report.verdict import verdict
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder


class Run:
    """A run folder of any kind. As a notebook cell's value, it shows its heatmaps."""

    def __init__(self, folder: Path) -> None:
        self._summary = summarise(RunFolder(folder))
        self.profile = self._summary.profile

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        """A record for each cell, as `tune --json` prints them."""
        return list(map(json_data, cell_rows(self._summary)))

    @cached_property
    def measurements(self) -> list[dict[str, Any]]:
        """A record for each measurement. Times compare only within one `launch`."""
        return list(map(_record, RunFolder(self._summary.folder).read_journal()))

    def __repr__(self) -> str:
        return f"<Run {self._summary.folder}: {verdict(self._summary).headline}>"

    def _repr_svg_(self) -> str | None:
        """The main figure: heatmaps, or curves where nothing was set against the default."""
        return next((str(figure.svg) for _, figure in figures(self._summary)), None)


def _record(m: Measurement) -> dict[str, Any]:
    return {
        "launch": m.launch,
        "phase": m.phase.value,
        **asdict(m.cell),
        "config": str(m.config),
        "env": str(m.env),
        "variant": m.variant.value or "usual",
        "control": m.control,
        "status": m.status.value,
        "time_us": m.time_us,
        "p25_us": m.p25_us,
        "p75_us": m.p75_us,
        "n_samples": m.n_samples,
        "ran": None if m.ran is None else str(m.ran),
        "source": m.source or None,
        "detail": m.detail or None,
    }
