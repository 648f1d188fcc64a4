"""A quick look at a run's Optuna journal, for those who need not load Optuna."""

from pathlib import Path

import msgspec

from autotune.core.measurement import Phase
from autotune.core.measurement_set import Measurements

_RUNNING = 0  # Optuna's TrialState.RUNNING.


class _Operation(msgspec.Struct):
    op_code: int
    state: int = _RUNNING


def has_every_trial(path: Path, measurements: Measurements) -> bool:
    """Whether each line parses, and a trial ended for each searched pair and surveyed env."""
    try:
        content = path.read_bytes()
        operations = msgspec.json.Decoder(_Operation).decode_lines(content)
    except (OSError, ValueError):
        return False
    trials = sum(m.phase is Phase.SEARCH and bool(m.config) for m in measurements)
    trials += len({m.env for m in measurements if m.phase is Phase.SURVEY})
    return content.endswith(b"\n") and sum(each.state != _RUNNING for each in operations) == trials
