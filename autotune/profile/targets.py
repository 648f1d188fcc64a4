"""Find a library's target, and its optional parts, through the registry."""

from importlib.util import find_spec
from types import ModuleType

from autotune.core.errors import InputError
from autotune.core.library import LIBRARIES, part_of
from autotune.profile.model import Profile
from autotune.profile.target import Target


def target_for(library: str) -> Target:
    target: Target = part_of(library, "rules").TARGET
    return target


def optional_part(library: str, part: str) -> ModuleType | None:
    return part_of(library, part) if find_spec(f"{LIBRARIES[library]}.{part}") else None


def target_of(profile: Profile) -> Target:
    """The profile's target. Raises `InputError` unless the library can run every rule."""
    where = profile.path or "the profile"
    if profile.backend not in LIBRARIES:
        library = profile.fingerprint.get("library", "another library")
        raise InputError(
            f"{where} is for {library}, which autotune cannot configure. "
            "Read its rules with: autotune show"
        )
    target = target_for(profile.backend)
    for number, rule in enumerate(profile.rules, start=1):
        try:
            target.check(rule)
        except InputError as error:
            raise InputError(f"{where}, rule {number}: {error}") from None
    return target
