"""A job's explanation as one HTML file that works offline."""

import math
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.files import write_output
from autotune.report import job_text
from autotune.report.html import page_environment
from autotune.whatif.efficiency import Efficiency
from autotune.whatif.explanation import Explanation
from autotune.whatif.timing import RankTiming

_MAX_CALLS = 500
_MAX_RANKS = 64


def check_destination(path: Path) -> None:
    """Refuse to replace anything but a page: the path might be a trace's, given by mistake."""
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such folder for the page. Check --html.")
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise InputError(f"{path} exists and is no page. Give --html a name like job.html.")


def write_job_page(job: Explanation, path: Path) -> None:
    facts, notes = job_text.facts_and_notes(job)
    slowest = sorted(job.ranks, key=lambda rank: -rank.compute_us)[:_MAX_RANKS]
    page = (
        page_environment()
        .get_template("job.html.j2")
        .render(
            job=job,
            percent=job_text.percent,
            inputs=job_text.subject(job),
            facts=facts + job_text.assumptions(job),
            notes=notes,
            bars=[(rank, _parts(rank)) for rank in job.ranks if rank in slowest],
            collectives=job_text.collectives(job),
            groups=job_text.groups(job),
            other_calls=job_text.other_calls(job),
            calls=job_text.calls(job, _MAX_CALLS),
            choices=job_text.choices(job, _MAX_CALLS),
            roofline=_roofline(job.efficiency) if isinstance(job.efficiency, Efficiency) else None,
        )
    )
    write_output(path, page, "--html")


def _parts(rank: RankTiming) -> dict[str, float]:
    """A step, divided so that the parts add up to it."""
    hidden = rank.communication_us - rank.exposed_us
    waiting = rank.exposed_waiting_us or 0.0
    exposed = (
        {"exposed communication": rank.exposed_us}
        if rank.exposed_waiting_us is None
        else {"exposed transfer": rank.exposed_us - waiting, "exposed waiting": waiting}
    )
    return {
        "compute": rank.compute_us - hidden,
        "overlapped": hidden,
        **exposed,
        "copies": rank.exposed_copy_us,
        "idle": rank.idle_us,
    }


def _roofline(job: Efficiency) -> dict[str, object]:
    """Place the roof, the job and the ticks on logarithmic axes, from 0 to 1."""
    intensities = (job.flops_per_byte, job.ridge_flops_per_byte)
    left = math.floor(math.log10(min(intensities)) - 0.7)
    right = math.ceil(math.log10(max(intensities)) + 0.3)
    at_left = 10.0**left * job.memory_gb_per_s / 1e3
    bottom = math.floor(math.log10(min(at_left, job.tflops)))
    top = math.log10(job.peak_tflops) + 0.35

    def place(flops_per_byte: float, tflops: float) -> tuple[float, float]:
        x, y = math.log10(flops_per_byte), math.log10(tflops)
        return (x - left) / (right - left), (y - bottom) / (top - bottom)

    corners = (job.ridge_flops_per_byte, 10.0**right)
    return {
        "roof": [place(10.0**left, at_left), *(place(x, job.peak_tflops) for x in corners)],
        "job": place(job.flops_per_byte, job.tflops),
        "x_ticks": {f"{10.0**n:,g}": place(10.0**n, 1)[0] for n in range(left, right + 1)},
        "y_ticks": {f"{10.0**n:,g}": place(1, 10.0**n)[1] for n in range(bottom, int(top) + 1)},
    }
