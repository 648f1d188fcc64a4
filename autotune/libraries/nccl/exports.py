"""NCCL's own export formats, and its additions to the generic ones."""

from pathlib import Path

from autotune.libraries.nccl import rules as nccl
from autotune.libraries.nccl.example_tuner import nccl_csv
from autotune.libraries.nccl.variables import tuned_version, uniform_settings
from autotune.profile.exporters import shell
from autotune.profile.exporters.base import Export, Exporter, ExportRequest, Fragments
from autotune.profile.target import LOADER_PATH

# NCCL cuts a longer value of a configuration file short.
_MAX_CONF_VALUE_BYTES = 1023
_LOAD_BY_NAME = """\
# NCCL cuts a path at 254 bytes, and 2.27.0 to 2.27.4 take none.
if [ "$(printf %s "$_autotune_dir/@PLUGIN@" | wc -c)" -gt @LONGEST_PATH@ ]; then
case $_autotune_dir in *[:\\;\\$]*)
    echo 'autotune: error: move the bundle to a path without ":", ";" or "$".' >&2
    return 1 ;;
esac
export NCCL_TUNER_PLUGIN=@PLUGIN@
@PREPEND@fi
"""


def _without_plugin(request: ExportRequest) -> tuple[dict[str, str], list[str]]:
    """The variables that carry as much of a profile as is safe, and warnings."""
    choices, left_out = uniform_settings(request.profile)
    return request.knobs | choices, request.knob_warnings() + left_out


def env(request: ExportRequest) -> Export:
    variables, warnings = _without_plugin(request)
    return shell.env_export(request, variables, {}, warnings)


def nccl_conf(request: ExportRequest) -> Export:
    variables, warnings = _without_plugin(request)
    lines = [
        "# From an autotune profile. Append it to /etc/nccl.conf or ~/.nccl.conf on every node.",
        "# The environment and earlier lines win.",
    ]
    if "NCCL_ALGO" in variables:
        lines.append("# Remove NCCL_ALGO and NCCL_PROTO from here if a job sets either itself.")
    warnings += request.mixing_warnings(variables, safer="env")
    for name, value in variables.items():
        if not name.startswith("NCCL_"):
            warnings.append(f"{name} is left out: only NCCL reads this file. Export it instead.")
        elif len(value.encode()) > _MAX_CONF_VALUE_BYTES:
            warnings.append(f"{name} is left out: NCCL would cut it short. Export it instead.")
        else:
            lines.append(f"{name}={value}")  # NCCL knows no quoting: the rest of a line is text.
    return Export(files={"nccl.conf": ("\n".join(lines) + "\n").encode()}, warnings=warnings)


class NcclFragments(Fragments):
    def settings(self, request: ExportRequest, folder: Path) -> dict[str, str]:
        plugin = {nccl.TUNER_VARIABLE: str(folder / nccl.PLUGIN_FILE)}
        if nccl.rejects_paths(tuned_version(request.profile)):
            plugin = {nccl.TUNER_VARIABLE: nccl.PLUGIN_FILE, LOADER_PATH: str(folder)}
        return plugin | {
            nccl.RULES_VARIABLE: str(folder / nccl.RULES_FILE),
            nccl.HASH_VARIABLE: nccl.rules_hash(request.rules),
        }

    def warnings(self, request: ExportRequest) -> list[str]:
        if not () < tuned_version(request.profile) < nccl.MIN_VERSION:
            return []
        return [
            f"{request.profile.fingerprint['library']} is too old to load the plugin, which "
            "needs 2.22. For that version: --format env"
        ]

    def bundle_lines(self, request: ExportRequest) -> str:
        by_name = nccl.rejects_paths(tuned_version(request.profile))
        return shell.fill(
            _LOAD_BY_NAME,
            PLUGIN=nccl.PLUGIN_FILE,
            LONGEST_PATH=str(0 if by_name else nccl.MAX_PLUGIN_PATH_BYTES),
            PREPEND=shell.prepend(shell.BUNDLE_FOLDER),
        )


FRAGMENTS = NcclFragments(
    {"env": Exporter(env), "nccl-conf": Exporter(nccl_conf), "nccl-csv": Exporter(nccl_csv)}
)
