"""Shell text that keeps a bundle's `env.sh` from naming a plugin that others could replace.

It does what `ownership` and `store` do for `run`, since `env.sh` must work without Python.
"""

from collections.abc import Mapping

from autotune.profile.architecture import built_for
from autotune.profile.exporters.shell import fill

# The owner of env.sh runs code here already, as whoever installed autotune does under `run`.
# 65534 is how a rootless container shows the owner of the host's /tmp.
_FUNCTIONS = r"""
# _autotune_exposed FILE: prints the file, or a folder above it, that another user could change.
_autotune_exposed() (
    IFS=" " file=$1 trusted=" 0 $(command -p id -u) "
    look() {
        IFS=" " read -r mode _ owner group _ <<END
$(command -p ls -ldnL "$1" 2>/dev/null)
END
    }
    for part in / "$_autotune_script"; do look "$part" && trusted="$trusted$owner "; done
    is_private() {
        name=$(id -un "$owner") && case $mode:$(getent group "$group") in
            *[!+]:"$name":*: | *[!+]:"$name":*:"$name") ;;
            *) return 1 ;;
        esac
    } 2>/dev/null
    is_safe() {
        look "$1"
        case $mode:$owner in :) return 0 ;; d????????[tT]*:65534) owner=0 ;; esac
        case $trusted in *" $owner "*) ;; *) return 1 ;; esac
        case $mode in
            d????????[tT]*) [ "$1" != "${file%/*}" ] ;;
            ????????w*) return 1 ;;
            ?????w*) is_private ;;
        esac
    }
    for part in "$file" "$([ ! -h "$file" ] || readlink -f "$file")"; do
        while [ -n "$part" ]; do
            is_safe "$part" || { printf %s "$part"; exit 0; }
            part=${part%/*}
        done
    done
    exit 1
)

# _autotune_copy FOLDER: prints where in it the files are kept. A running job's never change.
_autotune_copy() (
    umask 077
    case $1 in /*) ;; *) exit 1 ;; esac
    name=copy-$(cd "$_autotune_dir" && cat @FILES@ | cksum | tr " " -)
    ! _autotune_exposed "$1/$name/@PLUGIN@" >/dev/null &&
        mkdir -p "$1" && cd -P "$1" >/dev/null || exit
    if [ ! -d "$name" ] && draft=$(mktemp -d .XXXXXXXX); then
        (to=$PWD/$draft && cd "$_autotune_dir" && command cp @FILES@ "$to") >/dev/null &&
            command mv "$draft" "$name"
        command rm -rf "$draft" "$name/$draft"  # Another node may have come first.
    fi
    [ -d "$name" ] && ! _autotune_exposed "$PWD/$name/@PLUGIN@" >/dev/null &&
        printf %s "$PWD/$name"
) 2>/dev/null

_autotune_protect() {
    _autotune_line=$(_autotune_exposed "$_autotune_dir/@PLUGIN@") || return 0
    _autotune_line="another user can change $_autotune_line"
    if ! _autotune_exposed "$_autotune_script" >/dev/null; then
        printf 'autotune: error: %s, so the plugin may not be the one that was exported. %s\n' \
            "$_autotune_line" "Export the bundle into a new folder." >&2
        return 1
    fi
    _autotune_needs @FILES@ || return
    for _autotune_path in "${AUTOTUNE_CACHE-}" "${XDG_CACHE_HOME:-${HOME:-.}/.cache}/autotune" \
        "${TMPDIR:-/tmp}/autotune-$(command -p id -u)"; do
        _autotune_path=$(_autotune_copy "$_autotune_path") || continue
        _autotune_dir=$_autotune_path
        printf 'autotune: warning: %s, so the job gets a copy of the plugin in %s. %s\n' \
            "$_autotune_line" "$_autotune_dir" \
            "Every node must be able to read that, or source env.sh itself." >&2
        return 0
    done
    printf 'autotune: error: %s, and there is no place for a copy of the plugin. %s\n' \
        "$_autotune_line" "Set AUTOTUNE_CACHE to a folder that only you can write." >&2
    return 1
}

"""
CLEAN_UP = "unset -f _autotune_exposed _autotune_copy _autotune_protect\n"
PROTECT = "_autotune_protect || return\n"
"""Points `_autotune_dir` at a private copy, if others could replace the plugin there."""


def functions(files: Mapping[str, bytes]) -> str:
    """The definitions that `PROTECT` needs, or nothing if none of the files is a plugin."""
    plugin = next((name for name in files if built_for([files[name]])), None)
    return fill(_FUNCTIONS, PLUGIN=plugin, FILES=" ".join(files)) if plugin else ""
