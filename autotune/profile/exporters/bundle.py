"""A folder that can be moved anywhere, and that applies the profile with no Python."""

from pathlib import Path

from autotune.profile.deployment import digest
from autotune.profile.document import FILE_NAME, to_json
from autotune.profile.exporters import shell
from autotune.profile.exporters.base import Export, ExportRequest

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
@STATEMENTS@:
}

_autotune_apply "$0" && _autotune_status=0 || _autotune_status=1
unset -f _autotune_try _autotune_locate _autotune_needs _autotune_apply
unset _autotune_dir _autotune_pid
@CLEAN_UP@eval "unset _autotune_status; return $_autotune_status"
"""


def bundle(request: ExportRequest) -> Export:
    profile, settings, last_lines = to_json(request.profile).encode(), {}, ""
    if request.rules:
        settings = request.fragments.settings(request, Path(shell.BUNDLE_FOLDER))
        # Checked last: a job that starts regardless then fails in the plugin, and does not hang.
        needs = f"_autotune_needs {' '.join(request.files)} || return\n"
        last_lines = request.fragments.bundle_lines(request) + needs
    script = shell.fill(
        _SCRIPT,
        MARK=f"# autotune bundle {digest(profile, str(request.nodes).encode())}",
        IS_ENABLED=shell.IS_ENABLED,
        FUNCTIONS=shell.functions(request),
        CLEAN_UP=shell.CLEAN_UP,
        STATEMENTS=shell.statements(request, request.knobs, settings, last_lines),
    )
    files = {**request.files, FILE_NAME: profile, "env.sh": script.encode()}
    return Export(files=files, warnings=request.warnings())
