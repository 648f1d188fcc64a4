"""The `autotune` command's list of subcommands."""

import logging
import re
from inspect import Parameter, Signature, getdoc
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from autotune import __version__
from autotune.cli import RUNTIME_COMMANDS
from autotune.cli.options import flag
from autotune.cli.output import WarningPrinter
from autotune.core.errors import InputError
from autotune.workloads.gc_disabled import gc_disabled

_PANELS = {
    "Tune": {
        "doctor": "Say which libraries and settings a job would get here, and what is missing.",
        "init": "Write a first spec.yaml and cluster.yaml, from this machine or PICO's files.",
        "plan": "Print what fits the budget and what it costs, without starting a rank.",
        "tune": "Measure, search and confirm, then write a profile and a report.",
        "status": "Say whether a run is queued, running, finished, stopped, failed or dead.",
        "ui": "Set up a run, watch it and browse its results, in the terminal.",
    },
    "Read the result": {
        "show": "Print a profile's launch knobs and rules, with their evidence.",
        "explain": "Say which rule applies to a call, and on what evidence.",
        "report": "Build a run's report again from its measurements, or its figures or tables.",
        "predict": "Predict the best configuration for a call that was never measured.",
    },
    "Use a profile": {
        "run": RUNTIME_COMMANDS["run"],
        "export": "Write a profile, a run's measurements or a workload in another format.",
        "audit": RUNTIME_COMMANDS["audit"],
        "verify": "Measure a profile's rules again, and fail if one now loses to the default.",
        "merge": "Join profiles of different scales into one.",
    },
    "Tune for a job": {
        "trace": RUNTIME_COMMANDS["trace"],
        "workload": "Explain what a job sends, where its time goes, and whether tuning can help.",
        "whatif": "Project a traced job's step time with a profile, or on another network.",
        "compare": "Run a job with and without a profile, in turns, and report the change.",
    },
    "Examine a machine": {
        "bench": "Measure the default alone, and say whether the machine is healthy.",
        "import": "Make a run folder from benchmark logs, such as nccl-tests' or OSU's.",
        "diagnose": "Say what a run's times show about the machine, and what to try next.",
        "diff": "Compare two runs, and fail if the default has clearly become slower.",
        "phases": "Split an algorithm's time into communication, reduction and data movement.",
        "traffic": "Split an algorithm's bytes: within a node, within a group, between groups.",
    },
}
# A command is in the module of its name, unless it shares one.
_SHARED_MODULES = {
    "profiles": ("show", "explain", "merge"),
    "site": ("doctor", "init"),
    "workload": ("whatif",),
}


def _as_flag(option: Any) -> Any:
    """Keep Typer from listing `--help` as if it took a <bool>."""
    if option:
        option.metavar = ""
    return option


class _Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        return _as_flag(super().get_help_option(ctx))


class _LazyCommands(TyperGroup):
    """Imports a command's module only to run it, since some take seconds."""

    def get_help_option(self, ctx: Any) -> Any:
        return _as_flag(super().get_help_option(ctx))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        ctx.meta["is_listing"] = True
        super().format_help(ctx, formatter)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        listed = super().get_command(ctx, cmd_name)
        if listed is None or ctx.meta.get("is_listing"):
            return listed
        function = _stand_in(cmd_name) if cmd_name in RUNTIME_COMMANDS else _function(cmd_name)
        single = typer.Typer(add_completion=False)
        # Typer would keep the docstring's line breaks, whatever the terminal's width.
        details = re.sub(r"(?<=\S)\n(?=\S)", " ", getdoc(function) or "")
        single.command(cmd_name, cls=_Command, help=listed.help, epilog=details)(function)
        return typer.main.get_command(single)


app = typer.Typer(
    name="autotune",
    cls=_LazyCommands,
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog="`autotune COMMAND --help` lists a command's options. The exit status is 0 when done, "
    "1 if a check or a measurement failed, and 2 for bad usage or input.",
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    version: Annotated[bool, flag("--version", "Print the version.")] = False,
) -> None:
    """Tune NCCL and MPI collectives once, then wrap launches with the confirmed profile."""
    if version:
        print(f"autotune {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(2)


@gc_disabled()  # Loading SciPy and pydantic makes many objects, and no garbage.
def _function(name: str) -> Any:
    module = next((module for module, names in _SHARED_MODULES.items() if name in names), name)
    home = "importing.import_logs" if name == "import" else f"{module}.{name}"
    return resolve_name(f"autotune.cli.{home}")


def _stand_in(name: str) -> Any:
    """Describe to Typer a command that `main` hands to a parser of its own."""

    def refuse(**_: object) -> None:
        raise InputError(f"put `{name}` first: autotune {name} ...")

    kinds = {0: bool, "*": list[str]}
    parameters = [
        Parameter(
            action.dest,
            Parameter.KEYWORD_ONLY,
            annotation=kinds.get(action.nargs, str),
            default=typer.Option(None, *action.option_strings)
            if action.option_strings
            else typer.Argument(None, metavar=action.metavar),
        )
        for action in resolve_name(f"autotune.cli.{name}._parser")()._actions
        if action.dest != "help"
    ]
    vars(refuse)["__signature__"] = Signature(parameters)
    return refuse


for _panel, _summaries in _PANELS.items():
    for _name, _summary in _summaries.items():
        app.command(_name, help=_summary, rich_help_panel=_panel)(lambda: None)


def _repeat_workload_option(arguments: list[str]) -> list[str]:
    """Let `--workload` take several files, as a shell's pattern gives them. Typer takes one."""
    spread: list[str] = []
    for word in arguments:
        is_another = (
            spread[-2:-1] == ["--workload"] and not word.startswith("-") and "--" not in spread
        )
        spread += ["--workload", word] if is_another else [word]
    return spread


def dispatch(arguments: list[str]) -> int:
    logging.getLogger("autotune").handlers = [WarningPrinter()]
    try:
        outcome = app(
            _repeat_workload_option(arguments), prog_name="autotune", standalone_mode=False
        )
    except typer.Abort:
        raise KeyboardInterrupt from None
    except Exception as error:
        # Typer keeps its usage errors' class private in some versions.
        if not hasattr(error, "format_message"):
            raise
        command = getattr(getattr(error, "ctx", None), "command_path", "autotune")
        message = error.format_message().rstrip(".")
        stop = "" if message.endswith("?") else "."
        raise InputError(f"{message}{stop} See: {command} --help") from None
    return outcome if isinstance(outcome, int) else 0
