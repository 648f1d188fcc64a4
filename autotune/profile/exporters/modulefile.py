"""A Tcl modulefile, for Environment Modules and Lmod."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from autotune.libraries.mpich import rules as mpich
from autotune.libraries.nccl import rules as nccl
from autotune.libraries.nccl.site import family_of
from autotune.profile.deployment import deploy
from autotune.profile.exporters.base import Export, Request
from autotune.profile.exporters.payload import payload_of

_START = """\
#%Module1.0
module-whatis "Collective settings from an autotune profile"

proc current {name} {
    if {[info exists ::env($name)]} { return $::env($name) }
    return ""
}
"""
# Unloading runs this file again, with every variable set. So loading notes which are its own.
_BODY = """
if {[module-info mode] in {remove unload}} {
    set tuner [current AUTOTUNE_MODULE_TUNER]
    foreach name [split [current AUTOTUNE_MODULE_SET] :] {
        if {$name eq "NCCL_TUNER_PLUGIN" && $tuner ne ""} {
            unsetenv $name $tuner
        } elseif {$name eq "LD_LIBRARY_PATH" && [dict exists $rules $name]} {
            prepend-path $name [dict get $rules $name]
        } else {
            setenv $name ""
        }
    }
} elseif {[string tolower [current AUTOTUNE_DISABLE]] in {"" 0 false no}} {
    foreach {name harmless} $guards {
        if {[current $name] ni $harmless} {
            puts stderr "autotune: $name is already set and stays, so no rule applies."
            set rules {}
        }
    }
    set tuner [current NCCL_TUNER_PLUGIN]
    if {[dict exists $rules NCCL_TUNER_PLUGIN] && $tuner ne ""} {
        dict set rules AUTOTUNE_MODULE_TUNER $tuner
        # Calls without a rule go to the site's own tuner.
        if {[file tail $tuner] ni {autotune libnccl-tuner-autotune.so}} {
            dict set rules NCCL_AUTOTUNE_NEXT $tuner
        }
    }
    dict for {name family} $families {
        foreach other $family {
            if {[current $other] ne "" && [dict exists $knobs $name]} {
                puts stderr "autotune: $other is already set and stays, so $name is left out."
                dict unset knobs $name
            }
        }
    }
    set own AUTOTUNE_MODULE_SET
    dict for {name value} [dict merge $knobs $rules] {
        if {[current $name] eq $value} {
            continue
        } elseif {![dict exists $rules $name] && [info exists ::env($name)]} {
            puts stderr "autotune: $name is already set and stays."
            continue
        } elseif {$name eq "LD_LIBRARY_PATH" && [dict exists $rules $name]} {
            prepend-path $name $value
        } else {
            setenv $name $value
        }
        append own :$name
    }
    setenv AUTOTUNE_MODULE_SET $own
}
"""


def modulefile(request: Request) -> Export:
    """A module belongs to one site, so its files are stored as `run` would store them there."""
    payload = payload_of(request)
    profile = replace(request.profile, env=payload.env)
    deployment = deploy(profile, {"PATH": os.environ.get("PATH", "")}, nodes=request.nodes)
    knobs = {name: value for name, value in deployment.env.items() if name in payload.env}
    rules = {name: value for name, value in deployment.env.items() if name not in knobs}
    guards = {}
    if nccl.TUNER_VARIABLE not in rules and rules:
        guards = {name: _tcl_list("", value) for name, value in rules.items()}
        if profile.backend == "mpich":
            guards |= dict.fromkeys(payload.mpich_pins(), _tcl_list(*mpich.UNFORCED))
        else:
            guards |= dict.fromkeys(payload.forcing_variables(), _tcl_list("", "0", "ignore"))
    tables = (
        _table("knobs", {name: _quoted(value) for name, value in knobs.items()}),
        _table("rules", {name: _quoted(value) for name, value in rules.items()}),
        "\n# The rules apply only while each of these has one of its listed values.",
        _table("guards", guards),
        "\n# Each of these knobs gives way to any of its listed variables.",
        _table("families", {n: _tcl_list(*family_of(n)) for n in knobs if family_of(n)}),
    )
    return Export(
        files={"autotune": "".join([_START, *tables, _BODY]).encode()},
        warnings=payload.warnings + deployment.conflicts,
    )


def _table(name: str, words: Mapping[str, str]) -> str:
    return f"\nset {name} {{}}\n" + "".join(f"dict set {name} {k} {v}\n" for k, v in words.items())


def _tcl_list(*items: str) -> str:
    return f"[list {' '.join(map(_quoted, items))}]"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", text) + '"'
