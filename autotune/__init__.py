"""An autotuner for collective communication: tune, load, look up, apply.

Importing this, loading a profile and applying it need only the standard library.
"""

from autotune.api import apply, tune
from autotune.core.errors import AutotuneError, InputError
from autotune.core.version import VERSION
from autotune.profile.document import load_profile
from autotune.profile.model import Profile, Rule

__version__ = VERSION
__all__ = ["AutotuneError", "InputError", "Profile", "Rule", "apply", "load_profile", "tune"]
