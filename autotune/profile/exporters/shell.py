"""A profile as POSIX shell text that gives way to the user's settings."""

import shlex

from autotune.profile.deployment import store_for_export
from autotune.profile.exporters.base import Export, ExportRequest
from autotune.profile.parameter_files import HARDWARE_TESTS, ParameterFile
from autotune.profile.precedence import ENABLED, Environment, Guards
from autotune.profile.target import LOADER_PATH

BUNDLE_FOLDER = "/@BUNDLE@"
"""In a setting, stands for the folder that a bundle finds itself in."""
# No comment comes first: `eval` without quotes must fail, and not silently do nothing.
_FUNCTIONS = r"""
_autotune_get() {
    # Succeeds if you have set a variable, and leaves its value in _autotune_value.
    eval "_autotune_value=\${$1-}; [ -n \"\${$1+set}\" ]" && return 0@FILES@
    return 1
}

# _autotune_guard CONSEQUENCE NAME VALUE...: fails if you have set NAME to any other value.
_autotune_guard() {
    _autotune_get "$2" || return 0
    _autotune_line="autotune: $2 is already set and stays, so $1."
    shift 2
    for _autotune_path in "$@"; do
        [ "$_autotune_value" != "$_autotune_path" ] || return 0
    done
    echo "$_autotune_line" >&2
    return 1
}

"""
_FILES = r"""
    for _autotune_path in "${@VARIABLE@:-${HOME-}/@IN_HOME@}" @SYSTEM@; do
        [ -f "$_autotune_path" ] && [ -r "$_autotune_path" ] || continue
        while IFS= read -r _autotune_line || [ -n "$_autotune_line" ]; do
            case $_autotune_line in "$1="*) _autotune_value=${_autotune_line#*=}; return 0 ;; esac
        done <"$_autotune_path"
    done"""
_PARAMETER_FILES = r"""
    _autotune_value=$(
        wanted=$1 only_final=${2-} blanks=$(printf ' \t\r')
        beside() { found=$(command -v "$1") && echo "${found%/*}"; }
        # look PREFIX FOLDER PATH: ends with the value of the file's last `name = value` line.
        look() {
            [ -n "$2" ] && [ -f "$2/$3" ] && [ -r "$2/$3" ] || return 0
            skip= found=
            while IFS="$blanks=" read -r name value || [ -n "$name" ]; do
                case $name in ("["*) skip= ;; (@HARDWARE_TESTS@) skip=- ;; esac
                [ "$skip$1$name" != "$wanted" ] || found="=${value%"${value##*[!$blanks]}"}"
            done <"$2/$3"
            [ -z "$found" ] || { printf %s "${found#=}"; exit 0; }
        }@LOOKS@
        exit 1
    ) && return 0"""
# A second word limits `_autotune_get` to what an exported variable cannot undo, or must not.
_KEEP_DORMANT = """\
_autotune_woken=
if ! _autotune_get @SWITCH@ || [ -z "$_autotune_value" ]; then
    for _autotune_name in @NAMES@; do
        _autotune_get "$_autotune_name" || continue
        case $_autotune_value in @HARMLESS@) continue ;; esac
        if _autotune_get "$_autotune_name" final; then
            _autotune_woken="$_autotune_woken $_autotune_name=$_autotune_value"
        else
            export "$_autotune_name=@UNDOING@"
        fi
    done
fi
"""
_SAY_WOKEN = """\
[ -z "$_autotune_woken" ] ||
    printf 'autotune:%s takes effect only because the profile sets @SWITCH@.\\n' \\
        "$_autotune_woken" >&2
"""
_CHAIN = """\
# Calls without a rule go to the site's own plugin.
if _autotune_get @VARIABLE@; then
    case ${_autotune_value##*/} in
        "" | @OWN_NAMES@) ;;
        *) export "@NEXT@=$_autotune_value" ;;
    esac
fi
"""
_PREPEND = """\
case ${LD_LIBRARY_PATH-}: in
    @FOLDER@:*) ;;
    *) export LD_LIBRARY_PATH=@FOLDER@"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
esac
"""
CLEAN_UP = """\
unset -f _autotune_get _autotune_guard
unset _autotune_line _autotune_path _autotune_rules _autotune_value
"""
IS_ENABLED = " | ".join(
    "".join(f"[{c.upper()}{c}]" if c.isalpha() else c for c in value) or '""' for value in ENABLED
)
"""A `case` pattern for AUTOTUNE_DISABLE."""


def env(request: ExportRequest) -> Export:
    settings = store_for_export(request.profile, request.files)
    return env_export(request, request.shell_knobs, settings, request.shell_warnings())


def env_export(
    request: ExportRequest, knobs: Environment, settings: Environment, warnings: list[str]
) -> Export:
    """Text for `eval`, which has no function or file of its own to return from."""
    text = ""
    if body := statements(request, knobs, settings):
        text = (
            f"{functions(request).lstrip()}case ${{AUTOTUNE_DISABLE-}} in {IS_ENABLED})\n"
            f"{body}esac\n{CLEAN_UP}"
        )
    return Export(files={"profile.env": text.encode()}, warnings=warnings)


def functions(request: ExportRequest) -> str:
    """The definitions that `statements` needs and `CLEAN_UP` removes."""
    files = ""
    if found := request.target.config_files:
        files = fill(_FILES, VARIABLE=found.variable, IN_HOME=found.in_home, SYSTEM=found.system)
    if parameter_files := request.target.parameter_files:
        looks = [
            f'\n        look {_word(f.prefix)} "{_folder(f)}" {f.path}' for f in parameter_files
        ]
        final = sum(file.beats_environment for file in parameter_files)  # They come first.
        looks.insert(final, '\n        [ -z "$only_final" ] || exit 1')
        tests = " | ".join(HARDWARE_TESTS)
        files += fill(_PARAMETER_FILES, HARDWARE_TESTS=tests, LOOKS="".join(looks))
    return fill(_FUNCTIONS, FILES=files)


def _folder(file: ParameterFile) -> str:
    if file.program:
        return f"$(beside {file.program})"
    return f"${{{file.variable}-}}" if file.variable else "/" if file.path[0] == "/" else "."


def statements(
    request: ExportRequest, knobs: Environment, settings: Environment, last_lines: str = ""
) -> str:
    """Export the launch knobs and the rules' settings, each behind its guards."""
    text = "".join(
        _guarded(request.target.knob_guards(name, knobs), f"{name} is left out")
        + f"export {name}={shlex.quote(value)}\n"
        for name, value in knobs.items()
    )
    if not settings:
        return text
    # The rules' guards come first, or they would take the profile's knobs for the user's.
    guards = _guarded(request.rule_guards(settings), "no rule applies")
    text = f'_autotune_rules=\n{guards}_autotune_rules=1\n{text}if [ "$_autotune_rules" ]; then\n'
    if plugin := request.target.plugin:
        names = " | ".join(plugin.own_names)
        text += fill(_CHAIN, VARIABLE=plugin.variable, OWN_NAMES=names, NEXT=plugin.next_variable)
    for name, value in settings.items():
        text += prepend(value) if name == LOADER_PATH else f"export {name}={_word(value)}\n"
    if not (dormant := request.target.dormant):
        return f"{text}{last_lines}fi\n"
    return fill(
        f"{_KEEP_DORMANT}@RULES@{_SAY_WOKEN}@LAST@fi\nunset _autotune_name _autotune_woken\n",
        SWITCH=dormant.switch,
        NAMES=" \\\n        ".join(dormant.names),
        HARMLESS=" | ".join(map(_word, dormant.harmless)),
        UNDOING=dormant.harmless[-1],
        LAST=last_lines,
        RULES=text,
    )


def prepend(folder: str) -> str:
    """Put a folder first on the loader's path, once."""
    return fill(_PREPEND, FOLDER=_word(folder))


def _guarded(guards: Guards, consequence: str) -> str:
    return "".join(
        f"_autotune_guard '{consequence}' {' '.join([name, *map(_word, harmless)])} &&\n"
        for name, harmless in guards.items()
    )


def _word(value: str) -> str:
    pieces = (piece and shlex.quote(piece) for piece in value.split(BUNDLE_FOLDER))
    return '"$_autotune_dir"'.join(pieces) or "''"


def fill(template: str, **values: str) -> str:
    """Replace each @NAME@. Shell text is full of the signs that Python's own templates use."""
    for name, value in values.items():
        template = template.replace(f"@{name}@", value)
    return template
