"""Rules for NVIDIA's example tuner plugin (plugins/tuner/example in NCCL's source)."""

from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.libraries.nccl.rules import RULED_COLLECTIVES
from autotune.libraries.nccl.variables import tuned_version
from autotune.profile.exporters.base import Export, ExportRequest
from autotune.profile.model import Profile, in_order

# That plugin takes "#" only in the first column, and splits a line of over 255 characters.
_HEADER = """\
# Rules for NVIDIA's example tuner plugin. Name this file in NCCL_TUNER_CONFIG_FILE.
# Replace an older file, never append to it: the first row that matches wins.
#
# What this file cannot work around:
# - Built from NCCL 2.27.5 to 2.29.7, the plugin crashes at the first row that matches.
#   Build it from the source of 2.30.3 or later.
# - It gives one channel to a call that matches no row, so the last rows match every call.
#   A row has to name an algorithm and a protocol, and theirs were not measured: calls without
#   a rule lose NCCL's own choice, and may be slower.
# - It replaces the site's tuner, and changes three constants of NCCL's model.
# - A node that lacks this file says nothing and disagrees with the others, which can hang.
# autotune's own plugin has none of these faults: autotune export --format bundle
#
# Channels 0 is NCCL's choice. The plugin's own -1 would give one channel.
# collective,minBytes,maxBytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff
"""
_ALL_SIZES = (0, 2**63 - 1)
_ANY = -1
_ALWAYS_OFFERED = Config({"algorithm": "ring", "protocol": "simple"})


def nccl_csv(request: ExportRequest) -> Export:
    profile = request.profile
    rules = [rule for rule in in_order(profile.rules) if _is_complete(rule.config)]
    rows = [
        _row(rule.collective, rule.min_bytes, rule.max_bytes, rule.config, rule.nodes, rule.ranks)
        for rule in rules
    ]
    rows.append("# Every other call\n")
    rows += [_row(name, *_ALL_SIZES, _ALWAYS_OFFERED, _ANY, _ANY) for name in RULED_COLLECTIVES]
    warnings = _warnings(profile, len(profile.rules) - len(rules))
    return Export(
        files={"nccl_tuner.conf": "".join([_HEADER, *rows]).encode()},
        warnings=warnings + request.target.hazards(rules),
    )


def _is_complete(config: Config) -> bool:
    return "algorithm" in config and "protocol" in config


def _row(collective: str, least: int, most: int, config: Config, nodes: int, ranks: int) -> str:
    # The plugin silently reads a name that it does not know, such as reduce_scatter, as allreduce.
    choice = (config["algorithm"], config["protocol"], config.get("channels", 0))
    fields = (collective.replace("_", ""), least, most, *choice, nodes, ranks, _ANY, _ANY)
    return ",".join(map(str, fields)) + "\n"


def _warnings(profile: Profile, incomplete: int) -> list[str]:
    warnings = [
        "NVIDIA's plugin cannot leave a call to NCCL, so calls without a rule are held to ring "
        "and simple, and may be slower. To avoid that: --format bundle"
    ]
    if (2, 27, 5) <= tuned_version(profile) < (2, 30, 3):
        warnings.append(
            f"the example plugin of {profile.fingerprint['library']} crashes on any row. "
            "Build it from the source of 2.30.3 or later."
        )
    if incomplete:
        warnings.append(
            f"{plural(incomplete, 'rule')} left out: a row needs both algorithm and protocol."
        )
    if profile.env:
        warnings.append(f"this file cannot set {', '.join(profile.env)}. For those: --format env")
    return warnings
