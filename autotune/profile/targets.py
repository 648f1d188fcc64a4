"""The libraries that a profile can be deployed to."""

from autotune.core.errors import InputError
from autotune.profile.model import Profile
from autotune.profile.mpich import Mpich
from autotune.profile.nccl import Nccl
from autotune.profile.openmpi import OpenMpi
from autotune.profile.target import Target

TARGETS: dict[str, Target] = {"openmpi": OpenMpi(), "nccl": Nccl(), "mpich": Mpich()}
# Times recorded on a library that has no target. Such a profile can be read but not deployed.
NO_TARGET = "other"


def target_of(profile: Profile) -> Target:
    """The profile's target, once it is sure that the library can run every rule."""
    where = profile.path or "the profile"
    if profile.backend not in TARGETS:
        library = profile.fingerprint.get("library", "another library")
        raise InputError(
            f"{where} is for {library}, which autotune cannot configure. "
            "Read its rules with: autotune show"
        )
    target = TARGETS[profile.backend]
    for number, rule in enumerate(profile.rules, start=1):
        try:
            target.check(rule)
        except InputError as error:
            raise InputError(f"{where}, rule {number}: {error}") from None
    return target
