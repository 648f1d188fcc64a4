"""An autotuner for collective communication: tune, load, look up, apply, verify.

Importing this, loading a profile and applying it need only the standard library.
"""

import sys
from importlib import import_module

from autotune.core.errors import AutotuneError, InputError
from autotune.core.version import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from autotune.api import apply, compare, load_run, load_workload, tune, verify
    from autotune.profile.document import load_profile
    from autotune.profile.model import Profile, Rule

__version__ = VERSION
__all__ = [
    "AutotuneError",
    "InputError",
    "Profile",
    "Rule",
    "apply",
    "compare",
    "load_profile",
    "load_run",
    "load_workload",
    "step",
    "tune",
    "verify",
]
_HOMES = {
    **dict.fromkeys(("apply", "compare", "load_run", "load_workload", "tune", "verify"), "api"),
    "load_profile": "profile.document",
    "Profile": "profile.model",
    "Rule": "profile.model",
}


def step() -> None:
    """Mark the end of a training step, on every rank, for `trace` and `compare --in-job`.

    It replaces the optimizer's step as the sign of one, and does nothing in any other run.
    """
    if steps := sys.modules.get("autotune_tracer.steps"):
        steps.mark()


def __getattr__(name: str) -> object:
    """Import on first use, so that the command can handle Ctrl-C from its start."""
    if name not in _HOMES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    return getattr(import_module(f"autotune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
