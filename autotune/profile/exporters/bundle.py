"""A folder that applies a profile wherever it is copied, with or without Python.

Its top holds the rules' files. A subfolder holds them again for each further architecture, or for
each node count of a library that cannot tell layouts apart.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.core.grouping import grouped
from autotune.profile.architecture import built_for
from autotune.profile.bundles import RUNTIME_FILE, node_count_folder
from autotune.profile.deployment import confusable_layouts
from autotune.profile.document import FILE_NAME, to_json
from autotune.profile.exporters import private_copy, shell
from autotune.profile.exporters.base import Export, ExportRequest
from autotune.profile.exporters.folder import exported_files
from autotune.profile.exporters.runtime import is_this_release, runtime_archive
from autotune.profile.scale_range import count_spans
from autotune.profile.store import digest

Files = Mapping[str, bytes]
# POSIX gives a sourced file no way to learn its own path. bash and zsh have theirs, and every
# other shell on Linux holds the file open. The first line tells this bundle from any other.
_SCRIPT = r"""@MARK@
# Apply the profile in this folder:  . /path/to/env.sh && torchrun ...
# Your own settings win, and AUTOTUNE_DISABLE=1 switches it off.

case ${AUTOTUNE_DISABLE-} in
    @IS_ENABLED@) ;;
    *) return 0 ;;
esac

_autotune_try() {
    [ -z "$_autotune_dir" ] && [ -f "$1/env.sh" ] || return 0
    IFS= read -r _autotune_line <"$1/env.sh" || :
    [ "$_autotune_line" = "@MARK@" ] || return 0
    _autotune_dir=$(CDPATH= cd -P -- "$1" >/dev/null && pwd)
}

_autotune_locate() {
    _autotune_dir=
    for _autotune_path in ${AUTOTUNE_BUNDLE:+"$AUTOTUNE_BUNDLE/"} "${BASH_SOURCE-}" "$1"; do
        case $_autotune_path in */*) _autotune_try "${_autotune_path%/*}" ;; esac
    done
    if [ -z "$_autotune_dir" ] && [ -r /proc/self/stat ]; then
        IFS=" " read -r _autotune_pid _autotune_line </proc/self/stat
        for _autotune_path in "/proc/$_autotune_pid/fd/"*; do
            _autotune_path=$(readlink "$_autotune_path") || continue
            case $_autotune_path in */env.sh) _autotune_try "${_autotune_path%/*}" ;; esac
        done
    fi
    _autotune_try .
    [ -z "$_autotune_dir" ] || return 0
    echo "autotune: error: env.sh cannot find its folder. Name it in AUTOTUNE_BUNDLE." >&2
    return 1
}

_autotune_needs() {
    for _autotune_path in "$@"; do
        [ ! -r "$_autotune_dir/$_autotune_path" ] || continue
        printf 'autotune: error: cannot read %s. Copy the whole bundle.\n' \
            "$_autotune_dir/$_autotune_path" >&2
        return 1
    done
}
@FUNCTIONS@_autotune_apply() {
_autotune_locate "$1" || return
_autotune_script=$_autotune_dir/env.sh
@STATEMENTS@:
}

_autotune_apply "$0" && _autotune_status=0 || _autotune_status=1
unset -f _autotune_try _autotune_locate _autotune_needs _autotune_apply
unset _autotune_dir _autotune_nodes _autotune_pid _autotune_script
@CLEAN_UP@eval "unset _autotune_status; return $_autotune_status"
"""
# Rules never depend on this, or nodes with and without Python could disagree.
_CHECK_LIBRARY = f"""\
# Warn of another library than the one that was tuned, where there is a Python to look with.
python3 -S "$_autotune_dir/{RUNTIME_FILE}" --mismatches </dev/null >&2 2>/dev/null || :
"""
# The count is that of `nodes_of`, for a command without a launcher.
_CHOOSE = """\
_autotune_nodes=${SLURM_STEP_NUM_NODES:-${SLURM_JOB_NUM_NODES-}}
if [ "${SLURM_STEP_ID-}" = 4294967290 ] || [ -n "${SLURM_PTY_PORT+set}" ]; then
    _autotune_nodes=${SLURM_JOB_NUM_NODES-}
fi
_autotune_nodes=${AUTOTUNE_NODES:-$_autotune_nodes}
case $_autotune_nodes in
@CASES@*)
echo "autotune: no rule applies: the job's node count is ${_autotune_nodes:-not known}," \\
    "and the rules are for @TUNED@. Set AUTOTUNE_NODES to the true count." >&2
@KNOBS@;;
esac
"""
_FORGET = "case ${@NAME@-} in @OURS@) unset @NAME@ ;; esac\n"
_ENTER = 'if [ "$(uname -m)" = @NAME@ ]; then _autotune_dir=$_autotune_dir/@NAME@; fi\n'
_ARCHITECTURE = """\
case $(uname -m || :) in
    @NAMES@ | "") ;;
    *) echo "autotune: error: $(uname -n) is $(uname -m), but the plugin was built for @BUILT@." \\
        "To add one, repeat the export into this bundle on $(uname -m)." >&2
        return 1 ;;
esac
"""


def bundle(request: ExportRequest) -> Export:
    whole = replace(request, has_every_layout=True)
    counts = () if whole.target.sees_nodes else sorted({rule.nodes for rule in whole.rules})
    layouts = [replace(request, nodes=nodes) for nodes in counts]
    top = {} if layouts and confusable_layouts(whole.rules) else request.files
    earlier = exported_files(request.folder) if request.folder else {}
    runtime = runtime_archive(earlier.get(RUNTIME_FILE, b""))
    others, outdated = _earlier_plugins(whole, earlier)
    folders = _by_architecture(top, others)
    folders |= {node_count_folder(one.nodes): one.files for one in layouts if one.files != top}
    profile = to_json(request.profile).encode()
    protecting = private_copy.functions(top)
    script = shell.fill(
        _SCRIPT,
        MARK=f"# autotune bundle {digest(profile, str(request.nodes).encode())}",
        IS_ENABLED=shell.IS_ENABLED,
        FUNCTIONS=shell.functions(request) + protecting,
        CLEAN_UP=shell.CLEAN_UP + (private_copy.CLEAN_UP if protecting else ""),
        STATEMENTS=_by_node_count(whole, layouts, top) if layouts else _by_kind(request, folders),
    )
    files = {str(Path(folder, name)): own[name] for folder, own in folders.items() for name in own}
    files |= {FILE_NAME: profile, RUNTIME_FILE: runtime, "env.sh": script.encode()}
    built = _architectures(folders)
    lost = sorted(set(outdated.values()) - set(built)) if built else []
    return Export(
        files=files,
        outdated=[name for name in outdated if name not in files],
        warnings=whole.shell_warnings()
        + [
            f"the bundle's plugin for {name} was of another release, and is removed. "
            f"Repeat this export on {name}."
            for name in lost
        ],
        notes=[f"the bundle serves {' and '.join(built)} nodes."] if built[1:] else [],
    )


def _earlier_plugins(request: ExportRequest, earlier: Files) -> tuple[Files, dict[str, str]]:
    """The other architectures' plugins that stay, and the architectures of those that do not.

    Both are by path. Two releases of the plugin could read the same rules differently.
    """
    built = {path: name for path in earlier if (name := built_for([earlier[path]]))}
    if not (built and request.target.plugin and is_this_release(earlier.get(RUNTIME_FILE, b""))):
        return {}, built
    return {path: earlier[path] for path in built if built[path] != request.architecture}, {}


def _by_architecture(files: Files, others: Files) -> dict[str, Files]:
    """The rules' files with each plugin, by folder. The first to be exported keeps the top."""
    if not (own := built_for(files.values())):
        return {".": files}
    folders = {str(Path(path).parent): {**files, Path(path).name: others[path]} for path in others}
    return {**folders, own if "." in folders else ".": files}


def _architectures(folders: Mapping[str, Files]) -> list[str]:
    return sorted(filter(None, (built_for(files.values()) for files in folders.values())))


def _by_kind(request: ExportRequest, folders: Mapping[str, Files]) -> str:
    """Apply the profile with the plugin of the node's architecture."""
    built = _architectures(folders)
    enter = "".join(shell.fill(_ENTER, NAME=name) for name in built if name in folders)
    check = shell.fill(_ARCHITECTURE, NAMES=" | ".join(built), BUILT=" and ".join(built))
    if not built:
        return _check_library(request) + _statements(request)
    return _check_library(request) + enter + private_copy.PROTECT + _statements(request, check)


def _by_node_count(whole: ExportRequest, layouts: Sequence[ExportRequest], top: Files) -> str:
    """Apply the rules for the job's node count, or those at the top if it is not known."""
    enter = f"_autotune_dir=$_autotune_dir/{node_count_folder('$_autotune_nodes')}\n"
    cases = [(str(one.nodes), one) for one in layouts] + ([('""', whole)] if top else [])
    alike = grouped(
        cases, lambda case: ("" if case[1].files == top else enter) + _statements(case[1])
    )
    choose = shell.fill(
        _CHOOSE,
        TUNED=", ".join(count_spans(rule.nodes for rule in whole.rules)),
        CASES="".join(f"{' | '.join(dict(each))})\n{text};;\n" for text, each in alike.items()),
        KNOBS=shell.statements(whole, whole.shell_knobs, {}),
    )
    return _forget([_settings(one) for _, one in cases]) + _check_library(whole) + choose


def _forget(choices: Sequence[Mapping[str, str]]) -> str:
    """Unset the rules that an outer shell chose from this bundle, maybe for another count."""
    text = ""
    for name, first in choices[0].items():
        values = sorted({shlex.quote(settings[name]) for settings in choices if name in settings})
        if shell.BUNDLE_FOLDER in first:
            file = shlex.quote(Path(first).name)
            ours = (f'"$_autotune_dir"/{folder}{file}' for folder in ("", node_count_folder("*/")))
            text += shell.fill(_FORGET, NAME=name, OURS=" | ".join(ours))
        elif values[1:]:
            text += shell.fill(_FORGET, NAME=name, OURS=" | ".join(values))
    return text


def _check_library(request: ExportRequest) -> str:
    return _CHECK_LIBRARY if request.profile.fingerprint else ""


def _settings(request: ExportRequest) -> dict[str, str]:
    return request.fragments.settings(request, Path(shell.BUNDLE_FOLDER))


def _statements(request: ExportRequest, last_lines: str = "") -> str:
    if not request.rules:
        return shell.statements(request, request.shell_knobs, {})
    # Checked last: a job that starts regardless then fails in the plugin, and does not hang.
    needs = f"_autotune_needs {' '.join(request.files)} || return\n"
    last_lines = request.fragments.bundle_lines(request) + needs + last_lines
    return shell.statements(request, request.shell_knobs, _settings(request), last_lines)
