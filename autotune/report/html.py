"""The report: one HTML file that works offline."""

from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from autotune.core.bandwidth import format_gbs
from autotune.core.choices import change_in_words
from autotune.core.files import write_atomically
from autotune.core.text import printable
from autotune.core.units import format_size, format_size_range, format_time_us
from autotune.profile.overview import bridge_evidence
from autotune.report.grid import any_oversubscribed, grids
from autotune.report.sections import SECTIONS
from autotune.report.tooltips import tooltips
from autotune.report.verdict import verdict
from autotune.report.view.summary import Summary


def write_report(summary: Summary, path: Path) -> None:
    """Write the report, replacing any older one in a single step."""
    write_atomically(path, report_page(summary))


def report_page(summary: Summary) -> str:
    all_grids = grids(summary)
    sections = [(section, section.variables(summary, all_grids)) for section in SECTIONS]
    template = page_environment().get_template("report.html.j2")
    return template.render(
        summary=summary,
        verdict=verdict(summary),
        oversubscribed=any_oversubscribed(summary),
        sections=[(section, data) for section, data in sections if data is not None],
        tooltips=[tooltips(summary, grid) for grid in all_grids],
    )


@cache
def page_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        optimized=False,  # Each template is compiled for one use.
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters.update(
        size=format_size,
        size_range=format_size_range,
        time=format_time_us,
        rate=format_gbs,
        evidence=bridge_evidence,
        change=change_in_words,
    )
    return environment
