"""Rules for NCCL, as the file that our tuner plugin reads."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from autotune.core.cell import AVERAGE_OF, AVERAGED, Scale, plain
from autotune.core.compat import pairwise
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.files import own_bundle
from autotune.core.grouping import grouped
from autotune.core.startup_cache import remembered
from autotune.core.system import version_tuple
from autotune.libraries.nccl import installed as nccl_installed
from autotune.libraries.nccl import variables
from autotune.libraries.nccl.variables import RULED_COLLECTIVES as RULED_COLLECTIVES
from autotune.profile.answers import answerable
from autotune.profile.architecture import built_for, wrong_architecture
from autotune.profile.bundles import RUNTIME_FILE
from autotune.profile.launch.command_line import mentions_launcher
from autotune.profile.model import Profile, Rule
from autotune.profile.ownership import why_replaceable
from autotune.profile.precedence import ConfigFiles, Environment, Guards, Plugin
from autotune.profile.target import LOADER_PATH, Target, check_knobs, check_name, hazard_for

# A name's position is NCCL's id for it.
ALGORITHMS = ("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")
PROTOCOLS = ("ll", "ll128", "simple")
MAX_CHANNELS = 64
CHUNK_PERCENTS = (25, 50, 200)
MIN_VERSION = (2, 22)
MAX_PLUGIN_PATH_BYTES = 254
# What NCCL offers a sum and no average. As `offers_sum_only` in plugin/nccl_abi.h.
_SUM_ONLY = {"allreduce": ("nvls", "nvls_tree"), "reduce_scatter": ("nvls", "nvls_tree", "pat")}
_SHOW_SUMS: Guards = {
    "NCCL_ALGO": ("",),
    "NCCL_PROTO": ("", "simple", "Simple", "SIMPLE"),
    "NCCL_NVLS_ENABLE": ("1", "2"),
    "NCCL_PAT_ENABLE": ("1", "2"),
}

PLUGIN_FILE = "libnccl-tuner-autotune.so"
RULES_FILE = "nccl-rules.conf"

TUNER_VARIABLE = "NCCL_TUNER_PLUGIN"
RULES_VARIABLE = "NCCL_AUTOTUNE_RULES"
HASH_VARIABLE = "NCCL_AUTOTUNE_HASH"  # Optional. The plugin refuses rules with another hash.
NEXT_VARIABLE = "NCCL_AUTOTUNE_NEXT"
AUDIT_VARIABLE = "NCCL_AUTOTUNE_AUDIT"  # Optional. The folder for each rank's record.
PLUGIN = Plugin(TUNER_VARIABLE, NEXT_VARIABLE, own_names=("autotune", PLUGIN_FILE))


def plugin_path() -> Path:
    """The plugin that was compiled with this package, or the bundle's for this node."""
    if bundle := own_bundle():
        paths = (bundle / os.uname().machine / PLUGIN_FILE, bundle / PLUGIN_FILE)
        if found := next(filter(Path.is_file, paths), None):
            # Where the archive is as open as the plugin, the user has chosen to trust the folder.
            if (why := why_replaceable(found)) and not why_replaceable(bundle / RUNTIME_FILE):
                raise InputError(
                    f"{why}, so the plugin may not be the one that was exported.",
                    "Export it again, into a new folder.",
                )
            return found
        raise InputError(
            f"{bundle} has no {PLUGIN_FILE}.",
            "Copy the whole bundle, and use one that was exported with NCCL rules.",
        )
    path = Path(__file__).with_name("plugin") / PLUGIN_FILE
    if not path.is_file():
        raise InputError(
            "autotune was installed without its NCCL plugin, which is built with a C compiler. "
            "Install gcc or clang, then install autotune again with pip's --force-reinstall "
            "--no-cache-dir."
        )
    return path


def rejects_paths(version: tuple[int, ...]) -> bool:
    """Whether this NCCL takes only a name for a plugin, which the loader has to find."""
    return (2, 27) <= version < (2, 27, 5)


def offers_sum_only(
    collective: str, offered_bits: int, scale: Scale, version: tuple[int, ...]
) -> bool:
    """Whether a table of NCCL's, with a bit for each cell, shows that the call is no average.

    Where a sum's table does not, the plugin cannot tell the two apart, and they share their rules.
    """
    if _averages_with_pat(collective, scale, version):
        return False
    simple = PROTOCOLS.index("simple")
    rows = map(ALGORITHMS.index, _SUM_ONLY.get(plain(collective), ()))
    return any(offered_bits >> (row * len(PROTOCOLS) + simple) & 1 for row in rows)


def _averages_with_pat(collective: str, scale: Scale, version: tuple[int, ...]) -> bool:
    """As `may_average_with_pat` in plugin/quirks.c."""
    is_rail = scale.nodes == scale.ranks
    return plain(collective) == "reduce_scatter" and is_rail and version >= (2, 31)


def why_not_chunk(collective: str, scale: Scale, config: Config) -> str | None:
    """Why NCCL cannot take a configuration's chunk. As `chunk_is_safe` in plugin/chunk.h."""
    algorithm, percent = config.get("algorithm"), config.get("chunk_percent")
    if not percent:
        return None
    if percent not in CHUNK_PERCENTS:
        return "it must be 25, 50 or 200"
    if not algorithm or "protocol" not in config:
        return "it needs both an algorithm and a protocol"
    if algorithm in ("nvls", "nvls_tree"):
        return f"a larger chunk can overrun the buffers of {algorithm}" if percent == 200 else None
    if algorithm == "pat" and scale.ranks > scale.nodes:
        return "with several ranks a node pat runs on NVLS, whose buffers NCCL does not check"
    if algorithm in ("tree", "pat"):
        return None
    if algorithm != "ring" or config["protocol"] != "simple":
        return "it is for tree, pat, nvls, nvls_tree, and ring with simple"
    # The proxy takes its least slice from the chunk and the kernel from the buffer (2.30.7,
    # collectives.h and prims_simple.h). Only the rank itself knows if it has registered buffers.
    if scale.nodes > 1 and plain(collective) in ("allreduce", "allgather"):
        return f"between nodes it can break a ring {plain(collective)} of registered buffers"
    return None


def rules_file(rules: Sequence[Rule]) -> str:
    lines = _lines(rules)
    legend = "# collective nodes ranks min_bytes max_bytes algorithm protocol channels"
    version = 1
    if " else " in lines or "%" in lines:
        version, legend = 2, f"{legend} [chunk%] [else second choice]"
    checksum = remembered("fnv1a", lines, lambda: _fnv1a(lines))
    return f"autotune-rules {version}\n{legend}\n{lines}end {checksum}\n"


def file_of_sets(sets: Sequence[Sequence[Rule]]) -> str:
    """Several sets of rules under one hash. The plugin follows the first until told otherwise."""
    lines = "next\n".join(map(_lines, sets))
    return f"autotune-rules 3\n{lines}end {_fnv1a(lines)}\n"


def rules_hash(rules: Sequence[Rule]) -> str:
    """The hash that names these rules in the plugin's log and in an audit."""
    return _fnv1a(_lines(rules))


def _lines(rules: Sequence[Rule]) -> str:
    series = grouped(
        rules, lambda r: (RULED_COLLECTIVES.index(plain(r.collective)), r.nodes, r.ranks)
    )
    return "".join(
        f"{RULED_COLLECTIVES[collective]} {nodes} {ranks} {least} {most} {choices}\n"
        for (collective, nodes, ranks), group in sorted(series.items())
        for least, most, choices in _ranges(sorted(group, key=lambda rule: rule.min_bytes))
    )


def _ranges(rules: Sequence[Rule]) -> Iterator[tuple[int, int, str]]:
    """Bounds and choices for one collective and scale, whose rules are sorted by size."""
    averages = [rule for rule in rules if rule.collective in AVERAGED]
    if not averages:
        yield from ((rule.min_bytes, rule.max_bytes, _choices(rule, None)) for rule in rules)
        return
    sums = [rule for rule in rules if rule.collective not in AVERAGED]
    edges = sorted({edge for rule in rules for edge in (rule.min_bytes, rule.max_bytes + 1)})
    for least, after in pairwise(edges):
        first, second = (
            next((rule for rule in side if rule.min_bytes <= least <= rule.max_bytes), None)
            for side in (sums, averages)
        )
        if first or second:
            yield least, after - 1, _choices(first, second)


def _choices(first: Rule | None, second: Rule | None) -> str:
    if first and not second and not first.only_sums:
        return _choice(first.config)
    return " else ".join(_choice(rule.config) if rule else "default" for rule in (first, second))


@cache
def _choice(config: Config) -> str:
    algorithm, protocol = config.get("algorithm", "any"), config.get("protocol", "any")
    chunk = f" {config['chunk_percent']}%" if config.get("chunk_percent") else ""
    return f"{algorithm} {protocol} {config.get('channels', 0)}{chunk}"


def _fnv1a(text: str) -> str:
    """FNV-1a, which is two lines of C in the plugin. It detects accidents, not tampering."""
    value, prime, mask, data = 0xCBF29CE484222325, 0x100000001B3, 2**64 - 1, text.encode()
    # A range of scales has some 400 KB of rules, and four bytes a turn take a quarter less time.
    for a, b, c, d in zip(*[iter(data)] * 4):
        value = ((((value ^ a) * prime ^ b) * prime ^ c) * prime ^ d) * prime & mask
    for byte in data[len(data) // 4 * 4 :]:
        value = (value ^ byte) * prime & mask
    return f"{value:016x}"


class NcclTarget(Target):
    sees_nodes = True
    audit_variable = AUDIT_VARIABLE
    families = variables.FAMILIES
    constraints = variables.CONSTRAINTS
    config_files = ConfigFiles("NCCL_CONF_FILE", in_home=".nccl.conf", system="/etc/nccl.conf")
    plugin = PLUGIN

    def check(self, rule: Rule) -> None:
        if plain(rule.collective) not in RULED_COLLECTIVES:
            raise InputError(f"NCCL asks no tuner about {rule.collective}.", "Remove the rule.")
        check_knobs(
            rule,
            ["algorithm", "protocol"],
            {"channels": MAX_CHANNELS, "chunk_percent": max(CHUNK_PERCENTS)},
        )
        for knob, known in (("algorithm", ALGORITHMS), ("protocol", PROTOCOLS)):
            if knob in rule.config:
                check_name(knob, rule.config[knob], known)
        if rule.only_sums and rule.collective not in AVERAGE_OF:
            raise InputError(f'"only_sums" is for {" and ".join(AVERAGE_OF)}.', "Remove it.")
        algorithm = rule.config.get("algorithm")
        if rule.collective in AVERAGED and algorithm in _SUM_ONLY[plain(rule.collective)]:
            raise InputError(
                f"{algorithm} on offer marks a call as a sum.",
                "Choose another algorithm.",
            )
        if why := why_not_chunk(rule.collective, rule.scale, rule.config):
            raise InputError(
                f'"chunk_percent" cannot be used here: {why}.', "Remove or change it."
            )

    def checks_scale(self, rule: Rule) -> bool:
        return "chunk_percent" in rule.config

    def files(self, rules: Sequence[Rule]) -> dict[str, bytes]:
        return {RULES_FILE: rules_file(rules).encode(), PLUGIN_FILE: plugin_path().read_bytes()}

    def settings(self, folder: Path, site: Environment) -> dict[str, str]:
        """`folder` must hold `files` already."""
        site = self.in_force(site)
        settings = self._plugin_settings(folder, site) | {
            RULES_VARIABLE: str(folder / RULES_FILE),
            HASH_VARIABLE: (folder / RULES_FILE).read_text().rsplit(maxsplit=1)[-1],
        }
        # An audit folder is repeated here so that launchers are told to forward it.
        optional = {
            NEXT_VARIABLE: PLUGIN.users_own(site),
            AUDIT_VARIABLE: site.get(AUDIT_VARIABLE),
        }
        return settings | {name: value for name, value in optional.items() if value}

    def _plugin_settings(self, folder: Path, site: Environment) -> dict[str, str]:
        """Name the plugin by path if NCCL allows: LD_LIBRARY_PATH would replace a container's."""
        path = folder / PLUGIN_FILE
        version = version_tuple(nccl_installed.nccl_version(self.command, site) or "")
        if not rejects_paths(version) and len(os.fsencode(path)) <= MAX_PLUGIN_PATH_BYTES:
            return {TUNER_VARIABLE: str(path)}
        if re.search(r"[:;$]", str(folder)):
            raise InputError(
                f'NCCL has to find the plugin through LD_LIBRARY_PATH, but "{folder}" cannot be '
                'listed there. Set AUTOTUNE_CACHE to a folder without ":", ";" or "$".'
            )
        listed = site.get(LOADER_PATH)
        others = [entry for entry in listed.split(":") if entry != str(folder)] if listed else []
        return {TUNER_VARIABLE: PLUGIN_FILE, LOADER_PATH: ":".join([str(folder), *others])}

    def defaults(self, fingerprint: Environment) -> Environment:
        return variables.defaults(fingerprint)

    def unsafe_variables(self, profile: Profile) -> dict[str, str]:
        return variables.unsafe_variables(profile)

    def collective_guards(self, collective: str) -> Guards:
        # Where these hide what only a sum is offered, sums would get the rules for averages.
        return _SHOW_SUMS if collective in AVERAGED else {}

    def overruled_by(self, rule: Rule, site: Environment) -> str | None:
        collective = plain(rule.collective)
        # A rule that stays within the user's lists is kept: NCCL offers the plugin nothing else.
        for knob, name in variables.CHOICES.items():
            wanted = name in site and rule.config.get(knob)
            if wanted and not variables.allows(site[name], collective, str(wanted)):
                return name
        return _hides_sums(rule, site) if variables.tells_reductions_apart(rule) else None

    def hazards(self, rules: Sequence[Rule]) -> list[str]:
        risky = {
            rule.collective
            for rule in rules
            if plain(rule.collective) in ("allreduce", "reduce_scatter")
            and rule.config.get("algorithm") == "ring"
            and rule.ranks > 8
        }
        harm = "choose ring on over 8 ranks, which NCCL avoids for FP8 data to keep precision."
        return answerable("fp8", hazard_for(risky, harm), "If the job reduces no FP8")

    def job_warnings(
        self, profile: Profile, rules: Sequence[Rule], site: Environment
    ) -> list[str]:
        library = profile.fingerprint.get("library", "")
        is_affected = rejects_paths(version_tuple(library.rpartition("-")[2]))
        if not (is_affected and nccl_installed.starts_container(self.command)):
            return []
        return [
            f"if the image has {library}, no rule will apply: that version finds a plugin only "
            "on the image's library path. Put `autotune run` inside, or source a bundle there."
        ]

    def folder_hazards(self, folder: Path, nodes: int | None) -> list[str]:
        # NCCL says nothing when it cannot load a tuner, and an unloaded plugin cannot warn.
        remedy = "Set AUTOTUNE_CACHE to a folder that every node can load libraries from."
        if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            return [f"{folder} is mounted noexec, so NCCL cannot load the plugin. {remedy}"]
        starts_others = mentions_launcher(self.command)
        built, here = built_for([(folder / PLUGIN_FILE).read_bytes()]), os.uname().machine
        if built and built != here and not starts_others:
            return [f"no rule will apply: {wrong_architecture(built, 'this node', here)}"]
        if starts_others and (nodes or 1) > 1 and nccl_installed.is_on_local_disk(folder):
            return [
                f"the plugin is in {folder}, on this node's own disk. If other nodes cannot see "
                f"it, their ranks go without rules and the job can hang. {remedy}"
            ]
        return []

    def obstacles(self, command: Sequence[str], site: Environment) -> list[str]:
        if nccl_installed.uses_rccl(command, site):
            return ["this torch uses RCCL, which can overrule the rules. They were made for NCCL."]
        version = nccl_installed.nccl_version(command, site)
        if version is None or version_tuple(version) >= MIN_VERSION:
            return []
        return [
            f"NCCL {version} is here, but the rules need {'.'.join(map(str, MIN_VERSION))} or "
            "later and will not apply. Upgrade it, or use: autotune export PROFILE --format env"
        ]

    def installed(self, command: Sequence[str], site: Environment) -> dict[str, str]:
        version = nccl_installed.nccl_version(command, site)
        found = {"library": f"nccl-{version}"} if version else {}
        # A login node has no GPU, and its network says nothing of the job's.
        if gpu := nccl_installed.gpu_model():
            from autotune.worker import machine

            found |= {"gpu": gpu, "fabric": machine.fabric()}
        return found


def _hides_sums(rule: Rule, site: Environment) -> str | None:
    """The user's variable that takes off NCCL's table all that would show a sum at this scale."""
    collective = plain(rule.collective)
    if not variables.allows(site.get("NCCL_PROTO", ""), collective, "simple"):
        return "NCCL_PROTO"
    if rule.nodes == 1:
        signs = ["nvls"]
    elif collective == "allreduce":
        signs = ["nvls_tree"]
    else:
        signs = ["pat"] if rule.nodes == rule.ranks else ["pat", "nvls"]

    def hidden_by(algorithm: str) -> str | None:
        switch = "NCCL_PAT_ENABLE" if algorithm == "pat" else "NCCL_NVLS_ENABLE"
        if site.get(switch, "").strip() == "0":
            return switch
        is_allowed = variables.allows(site.get("NCCL_ALGO", ""), collective, algorithm)
        return None if is_allowed else "NCCL_ALGO"

    names = [hidden_by(algorithm) for algorithm in signs]
    # PAT with several ranks a node runs on NVLS.
    return names[-1] if all(names) or names[-1] == "NCCL_NVLS_ENABLE" else None


TARGET = NcclTarget()
