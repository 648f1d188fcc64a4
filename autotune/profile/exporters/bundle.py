"""A folder that can be moved anywhere, and that applies the profile with no Python."""

import shlex

from autotune.libraries.mpich import rules as mpich
from autotune.libraries.nccl import rules as nccl
from autotune.libraries.nccl.site import FAMILIES
from autotune.libraries.openmpi import rules as openmpi
from autotune.profile.digest import digest
from autotune.profile.document import FILE_NAME, to_json
from autotune.profile.exporters.base import Export, Request
from autotune.profile.exporters.payload import Payload, payload_of

# POSIX gives a sourced file no way to learn its own path. bash and zsh have theirs, and every
# other shell on Linux holds the file open. The first line tells this bundle from any other.
_START = r"""
# Apply the profile in this folder:  . /path/to/env.sh && torchrun ...
# Your own settings win, and AUTOTUNE_DISABLE=1 switches it off.

case ${AUTOTUNE_DISABLE-} in
    "" | 0 | [Ff][Aa][Ll][Ss][Ee] | [Nn][Oo]) ;;
    *) return 0 ;;
esac

_autotune_try() {
    [ -z "$_autotune_dir" ] && [ -f "$1/env.sh" ] || return 0
    IFS= read -r _autotune_line <"$1/env.sh" || :
    [ "$_autotune_line" = "$_autotune_mark" ] || return 0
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

# Succeeds if the user has set a variable, and leaves its value in _autotune_value.
_autotune_get() {
    eval "_autotune_value=\${$1-}; [ -n \"\${$1+set}\" ]" && return 0@CONF_FILES@
    return 1
}

_autotune_set() {
    if _autotune_get "$1" && [ "$_autotune_value" != "$2" ]; then
        echo "autotune: $1 is already set and stays. Unset it to get the profile's value." >&2
    else
        export "$1=$2"
    fi
}
"""
_NCCL_CONF_FILES = r"""
    for _autotune_path in "${NCCL_CONF_FILE:-${HOME-}/.nccl.conf}" /etc/nccl.conf; do
        [ -f "$_autotune_path" ] && [ -r "$_autotune_path" ] || continue
        while IFS= read -r _autotune_line || [ -n "$_autotune_line" ]; do
            case $_autotune_line in "$1="*) _autotune_value=${_autotune_line#*=}; return 0 ;; esac
        done <"$_autotune_path"
    done"""
_NCCL_FAMILY = """\
    if @ANY_IS_SET@; then
        echo "autotune: @WHAT@ is already set for NCCL, and stays." >&2
    else
@LINES@    fi
"""
_NCCL_RULES = r"""
    # Calls without a rule go to the site's own tuner.
    if _autotune_get NCCL_TUNER_PLUGIN; then
        case ${_autotune_value##*/} in
            "" | autotune | @PLUGIN@) ;;
            *) export "NCCL_AUTOTUNE_NEXT=$_autotune_value" ;;
        esac
    fi
    export "NCCL_AUTOTUNE_RULES=$_autotune_dir/@RULES@" NCCL_AUTOTUNE_HASH=@HASH@
    export "NCCL_TUNER_PLUGIN=$_autotune_dir/@PLUGIN@"
    # NCCL cuts a path at 254 bytes, and 2.27.0 to 2.27.4 take none.
    if [ "$(printf %s "$NCCL_TUNER_PLUGIN" | wc -c)" -gt @LONGEST_PATH@ ]; then
        case $_autotune_dir in *[:\;\$]*)
            echo 'autotune: error: move the bundle to a path without ":", ";" or "$".' >&2
            return 1 ;;
        esac
        export NCCL_TUNER_PLUGIN=@PLUGIN@
        case ${LD_LIBRARY_PATH-}: in
            "$_autotune_dir":*) ;;
            *) export "LD_LIBRARY_PATH=$_autotune_dir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
        esac
    fi
"""
_OPEN_MPI_RULES = r"""
    for _autotune_name in @USE_RULES@ @RULES_PATH@ \
        @FORCING@; do
        _autotune_get "$_autotune_name" || continue
        case $_autotune_name=$_autotune_value in
            *_rules=1 | *_filename="$_autotune_dir/@RULES@") continue ;;
            *_algorithm=0 | *_algorithm=ignore | "$_autotune_name=") continue ;;
        esac
        echo "autotune: $_autotune_name is already set and stays, so no rule applies." >&2
        return 0
    done
    export @USE_RULES@=1
    export "@RULES_PATH@=$_autotune_dir/@RULES@"
"""
_MPICH_RULES = r"""
    for _autotune_name in @PINS@; do
        _autotune_get "$_autotune_name" || continue
        case $_autotune_value in "" | 0 | auto | "$_autotune_dir"/mpich-*.json) continue ;; esac
        echo "autotune: $_autotune_name is already set and stays, so no rule applies." >&2
        return 0
    done
@EXPORTS@"""
_END = r"""}

_autotune_apply "$0" && _autotune_status=0 || _autotune_status=1
unset -f _autotune_try _autotune_locate _autotune_needs _autotune_get _autotune_set _autotune_apply
unset _autotune_dir _autotune_line _autotune_mark _autotune_name _autotune_path _autotune_pid
unset _autotune_value
eval "unset _autotune_status; return $_autotune_status"
"""


def bundle(request: Request) -> Export:
    payload, profile = payload_of(request), to_json(request.profile).encode()
    mark = f"# autotune bundle {digest(profile, str(request.nodes).encode())}"
    is_nccl = request.profile.backend == "nccl"
    parts = [
        mark,
        _fill(_START, CONF_FILES=_NCCL_CONF_FILES * is_nccl),
        f"\n_autotune_apply() {{\n    _autotune_mark={shlex.quote(mark)}\n",
        '    _autotune_locate "$1" || return\n',
        _launch_knobs(payload.env),
    ]
    if payload.rules:
        # Checked last: a job that starts regardless then fails in the plugin, and does not hang.
        rules = {"nccl": _nccl_rules, "openmpi": _open_mpi_rules, "mpich": _mpich_rules}
        parts += [rules[request.profile.backend](payload)]
        parts += [f"    _autotune_needs {' '.join(payload.files)}\n"]
    files = {**payload.files, FILE_NAME: profile, "env.sh": "".join([*parts, _END]).encode()}
    return Export(files=files, warnings=payload.warnings)


def _launch_knobs(env: dict[str, str]) -> str:
    lines = {name: f"    _autotune_set {name} {shlex.quote(v)}\n" for name, v in env.items()}
    families = ""
    for subject, names, _ in FAMILIES:
        if ours := "".join(f"    {lines.pop(name)}" for name in names if name in lines):
            any_is_set = " || ".join(f"_autotune_get {name}" for name in names)
            families += _fill(_NCCL_FAMILY, ANY_IS_SET=any_is_set, WHAT=subject, LINES=ours)
    return "".join(lines.values()) + families


def _nccl_rules(payload: Payload) -> str:
    return _fill(
        _NCCL_RULES,
        PLUGIN=nccl.PLUGIN_FILE,
        RULES=nccl.RULES_FILE,
        HASH=nccl.rules_hash(payload.rules),
        LONGEST_PATH="0" if payload.plugin_by_name else str(nccl.MAX_PLUGIN_PATH_BYTES),
    )


def _open_mpi_rules(payload: Payload) -> str:
    return _fill(
        _OPEN_MPI_RULES,
        USE_RULES=openmpi.USE_RULES,
        RULES_PATH=openmpi.RULES_PATH,
        RULES=openmpi.RULES_FILE,
        FORCING=" \\\n        ".join(payload.forcing_variables()),
    )


def _mpich_rules(payload: Payload) -> str:
    files = {mpich.FILE_VARIABLES[name]: name for name in payload.files}
    return _fill(
        _MPICH_RULES,
        PINS=" \\\n        ".join([*files, *payload.mpich_pins()]),
        EXPORTS="".join(f'    export "{v}=$_autotune_dir/{name}"\n' for v, name in files.items()),
    )


def _fill(template: str, **values: str) -> str:
    """Shell text is full of the dollars and braces that Python's own templates use."""
    for name, value in values.items():
        template = template.replace(f"@{name}@", value)
    return template
