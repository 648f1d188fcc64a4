"""Gains that were seen and not shipped, in words."""

from collections import Counter

from autotune.core.errors import plural
from autotune.evidence.cell_results import CellResult, Reason
from autotune.report.view.summary import Summary

OPTIMISTIC = (
    "The least of many noisy times is optimistic: even equal configurations would show a gain."
)
# A word that fits into a tile, and what the reason means.
REASONS = {
    Reason.NOISE: ("noise", "chance alone could give such a lead"),
    Reason.MARGIN: ("margin", "it gains less than {margin:.3g}% over what was shipped"),
    Reason.LOST: ("lost", "the gain did not hold in fresh launches"),
    Reason.CHECK: ("check", "it loses, or does not run, in other calls that its rule would reach"),
    Reason.BUDGET: ("budget", "a larger --budget may confirm it"),
    Reason.STOPPED: ("stopped", "the same tune command goes on"),
    Reason.HELD_BACK: (
        "held",
        "it can break a correct program (see the --assume options)",
    ),
    Reason.BANNED: ("banned", "it crashed, hung or gave wrong data elsewhere"),
    Reason.WHOLE_JOB: ("settings", "it needs other launch knobs, which apply to every call"),
    Reason.PASSED_OVER: ("unchosen", "judged with its neighbours, the search preferred another"),
    Reason.UNVERIFIED: ("verify", "no fresh launch has timed it"),
}


def unshipped(summary: Summary) -> list[CellResult]:
    """The cells whose best seen was not shipped, those that it would speed up most first."""
    cells = (result for result in summary.cells if result.reason)
    return sorted(cells, key=lambda r: (r.best_ratio or 1) / ((r.is_changed and r.ratio) or 1))


def reason_counts(summary: Summary) -> list[tuple[Reason, int]]:
    return Counter(result.reason for result in summary.cells if result.reason).most_common()


def reason_key(summary: Summary) -> list[tuple[str, str]]:
    """Each tile's word that is in use, with its meaning."""
    return [
        (word, f"{meaning.format(margin=100 * summary.margin)} ({plural(count, 'cell')})")
        for reason, count in reason_counts(summary)
        for word, meaning in [REASONS[reason]]
    ]


def not_shipped(summary: Summary) -> str:
    counts = [(reason, n) for reason, n in reason_counts(summary) if reason is not Reason.MARGIN]
    if not counts:
        return ""
    cells = plural(sum(count for _, count in counts), "cell")
    reasons = ", ".join(f"{reason} ({count:,})" for reason, count in counts)
    return f"Something looked faster in {cells}: {reasons}."
