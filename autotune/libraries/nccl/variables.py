"""The part of an NCCL profile that variables can carry safely, with no plugin."""

from collections.abc import Mapping

from autotune.core.config import Config
from autotune.core.system import version_tuple
from autotune.libraries.nccl.rules import RULED_COLLECTIVES
from autotune.libraries.nccl.site import CHOICES, FAMILIES, allows
from autotune.profile.model import Profile

_PER_COLLECTIVE_SINCE = (2, 24)
_LL128 = "it would switch on LL128 even where NCCL keeps that off to protect the data"
# aws-ofi-nccl guards unordered fabrics with NCCL_PROTO=simple, but only while that is unset, and
# its tuner has crashed beside NCCL_ALGO (aws/aws-ofi-nccl#1254).
_EFA = "on EFA it would displace the network plugin's own safe setting"
# As with NCCL_ALGO=allreduce:tree and NCCL_PROTO=Simple (vllm-project/vllm#58179).
_UNEVEN = "from 2.31 NCCL fails a collective that only one of NCCL_ALGO and NCCL_PROTO covers"


def tuned_version(profile: Profile) -> tuple[int, ...]:
    """Empty where the fingerprint does not say."""
    return version_tuple(profile.fingerprint.get("library", ""))


def unsafe_variables(profile: Profile) -> dict[str, str]:
    """The names in a hand-written `env` that may fail a call or corrupt its data, and why."""
    if profile.backend != "nccl":
        return {}
    chosen = {name: value for name, value in profile.env.items() if name in CHOICES.values()}
    unsafe = {n: why for n, value in chosen.items() if (why := _why_not_value(profile, n, value))}
    if len({_covered(value) for name, value in chosen.items() if name not in unsafe}) > 1:
        unsafe["NCCL_ALGO"] = _UNEVEN
    return unsafe


def launch_knobs(profile: Profile) -> tuple[dict[str, str], list[str]]:
    """The profile's `env` without what is unsafe, and warnings."""
    unsafe = unsafe_variables(profile)
    env = {name: value for name, value in profile.env.items() if name not in unsafe}
    return env, [f"{name}={profile.env[name]} is left out: {why}." for name, why in unsafe.items()]


def uniform_settings(profile: Profile) -> tuple[dict[str, str], list[str]]:
    """NCCL_ALGO and NCCL_PROTO for the choices that hold at every size, and warnings."""
    entries: dict[str, list[str]] = {name: [] for name in CHOICES.values()}
    warnings = []
    for collective, config in sorted(profile.uniform.items()):
        if reason := _why_not_choice(profile, collective, config):
            warnings.append(f"{config.label()} for {collective} is left out: {reason}.")
            continue
        for knob, name in CHOICES.items():
            entries[name].append(f"{collective.replace('_', '')}:{config[knob]}")
    if by_size := sorted({rule.collective for rule in profile.rules} - set(profile.uniform)):
        warnings.append(
            f"the rules for {', '.join(by_size)} are left out: no one choice is confirmed for "
            "every size, and only the plugin can choose by size. To keep them: --format bundle"
        )
    settings = {name: ";".join(listed) for name, listed in entries.items() if listed}
    if settings:
        warnings.append(
            f"{' and '.join(settings)} will also steer sizes and rank counts that were not "
            "measured."
        )
    return settings, warnings


def mixing_warnings(env: Mapping[str, str], safer: str) -> list[str]:
    """For a format that cannot see what a job sets. `safer` is one that can."""
    return [
        f"this format sets {' and '.join(ours)} even for a job that sets {family.subject} "
        f"itself, and the mix can {family.hazard}. Safer: --format {safer}"
        for family in FAMILIES
        if (ours := [name for name in family.names if name in env])
    ]


def _why_not_choice(profile: Profile, collective: str, config: Config) -> str | None:
    if collective not in RULED_COLLECTIVES:
        return "NCCL has no choice to make there"
    if any(knob not in CHOICES and value != 0 for knob, value in config.items()):
        return "only an algorithm and a protocol can be set for one collective"
    if not all(knob in config for knob in CHOICES):
        return f"it needs both an algorithm and a protocol, since {_UNEVEN}"
    if config["protocol"] == "ll128":
        return _LL128
    if config["protocol"] not in ("ll", "simple"):
        return "NCCL knows no such protocol"
    if config["algorithm"] not in _always_offered(collective):
        return "a call would fail on any communicator that lacks this algorithm"
    if own := [name for name in CHOICES.values() if name in profile.env]:
        return f"the profile's env sets {own[0]} itself"
    return _why_not_here(profile)


def _why_not_value(profile: Profile, name: str, value: str) -> str | None:
    entries = [entry for entry in value.split(";") if entry.strip()]
    if name == "NCCL_PROTO":
        # "^LL" and "^Simple" allow it as surely as naming it does.
        if any(allows(entry.rpartition(":")[2], "", "ll128") for entry in entries):
            return _LL128
        if ":" not in value and (value.strip().lower() == "simple" or not _is_efa(profile)):
            return None
    elif any(":" not in entry for entry in entries):
        return "an algorithm must name its collective, as in allreduce:tree, or others can fail"
    elif not all(any(allows(value, c, a) for a in _always_offered(c)) for c in RULED_COLLECTIVES):
        return "a call would fail on any communicator that lacks this algorithm"
    return _why_not_here(profile)


def _why_not_here(profile: Profile) -> str | None:
    if _is_efa(profile):
        return _EFA
    if tuned_version(profile) < _PER_COLLECTIVE_SINCE:
        library = profile.fingerprint.get("library", "no version")
        return f"that needs NCCL 2.24 or later, and the profile's fingerprint gives {library}"
    return None


def _covered(value: str) -> frozenset[str]:
    return frozenset(
        entry.rpartition(":")[0].strip().lower() for entry in value.split(";") if entry
    )


def _is_efa(profile: Profile) -> bool:
    return profile.fingerprint.get("fabric") == "efa"


def _always_offered(collective: str) -> tuple[str, ...]:
    return ("ring", "tree") if collective == "allreduce" else ("ring",)
