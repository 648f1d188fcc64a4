"""The knobs that a run skipped, in a few lines. The report and `run.json` name them all."""

from collections.abc import Mapping

# How the reasons start that come from the user's own files and variables.
_OWN_DOING = ("Locked in", "Set by the site", "The site sets", "Not in the search space")


def skipped_in_brief(skipped: Mapping[str, list[str]]) -> str:
    """Every reason. Knobs that the user's own settings closed are named, and others counted."""
    own = [why for why in skipped if why.startswith(_OWN_DOING)]
    parts = [f"{why}: {', '.join(skipped[why])}." for why in own]
    parts += [f"{why} ({len(names)})." for why, names in skipped.items() if why not in own]
    return " ".join(parts)
