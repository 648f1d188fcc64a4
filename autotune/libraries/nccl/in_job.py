"""What `compare --in-job` needs of NCCL: files that hold several sets of rules, and a variant."""

from collections.abc import Sequence

from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.libraries.nccl.rules import PLUGIN_FILE, RULES_FILE, file_of_sets, plugin_path
from autotune.profile.model import Rule

FEW_CHANNELS = 8


def files(sets: Sequence[Sequence[Rule]]) -> dict[str, bytes]:
    plugin = plugin_path().read_bytes()
    if b"autotune_end_step" not in plugin:
        raise InputError(
            f"{plugin_path()} is of an older release, and cannot switch rules.",
            "Install autotune again, or in a checkout run: python hatch_build.py",
        )
    return {RULES_FILE: file_of_sets(sets).encode(), PLUGIN_FILE: plugin}


def with_fewer_channels(config: Config) -> Config:
    """Half of a rule's channels, or a few in place of NCCL's own, which leaves SMs to compute."""
    if config.get("chunk_percent"):
        return config  # The data was checked with this chunk at these channels only.
    own = int(config.get("channels", 0))
    return Config({**config, "channels": max(own // 2, 1) if own else FEW_CHANNELS})
