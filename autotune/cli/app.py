"""The `autotune` command's list of subcommands."""

import logging
from collections.abc import Callable
from typing import Annotated

import typer

from autotune import __version__
from autotune.cli import (
    audit,
    bench,
    compare,
    diagnose,
    diff,
    doctor,
    export,
    importing,
    init,
    merge,
    phases,
    plan,
    predict,
    profiles,
    report,
    run,
    status,
    trace,
    traffic,
    tune,
    ui,
    verify,
    whatif,
    workload,
)
from autotune.cli.options import flag
from autotune.cli.output import WarningPrinter
from autotune.core.errors import InputError

app = typer.Typer(
    name="autotune",
    add_completion=False,
    pretty_exceptions_enable=False,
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


def _listed_only() -> None:
    # `main` hands `run` to a parser of its own, before Typer is loaded.
    raise InputError("put `run` first: autotune run PROFILE -- COMMAND...")


_PANELS: dict[str, dict[str, Callable[..., None]]] = {
    "Tune": {
        "doctor": doctor.doctor,
        "init": init.init,
        "plan": plan.plan,
        "tune": tune.tune,
        "status": status.status,
        "ui": ui.ui,
    },
    "Read the result": {
        "show": profiles.show,
        "explain": profiles.explain,
        "report": report.report,
        "predict": predict.predict,
    },
    "Use a profile": {
        "run": _listed_only,
        "export": export.export,
        "audit": audit.audit,
        "verify": verify.verify,
        "merge": merge.merge,
    },
    "Tune for a job": {
        "trace": trace.trace,
        "workload": workload.workload,
        "whatif": whatif.whatif,
        "compare": compare.compare,
    },
    "Examine a machine": {
        "bench": bench.bench,
        "import": importing.import_logs,
        "diagnose": diagnose.diagnose,
        "diff": diff.diff,
        "phases": phases.phases,
        "traffic": traffic.traffic,
    },
}
for _panel, _commands in _PANELS.items():
    for _name, _function in _commands.items():
        _help = run.SUMMARY if _name == "run" else None
        app.command(_name, help=_help, rich_help_panel=_panel)(_function)


def _spread_lists(arguments: list[str]) -> list[str]:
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
        outcome = app(_spread_lists(arguments), prog_name="autotune", standalone_mode=False)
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
