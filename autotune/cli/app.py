"""The `autotune` command's list of subcommands."""

import logging
from typing import Annotated

import typer

from autotune import __version__
from autotune.cli import (
    audit,
    bench,
    diagnose,
    compare,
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
    run,
    runs,
    status,
    trace,
    traffic,
    tune,
    ui,
    verify,
    whatif,
    workload,
)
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
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Tune NCCL and MPI collectives once, then wrap launches with the confirmed profile."""
    if version:
        print(f"autotune {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(2)


def _listed_only() -> None:
    raise InputError("put `run` first: autotune run PROFILE -- COMMAND...")


app.command()(init.init)
app.command()(tune.tune)
app.command()(plan.plan)
app.command()(ui.ui)
app.command("run", help=run.SUMMARY)(_listed_only)
app.command()(status.status)
app.command()(profiles.show)
app.command()(profiles.explain)
app.command()(export.export)
app.command("import")(importing.import_logs)
app.command()(runs.report)
app.command()(bench.bench)
app.command()(diagnose.diagnose)
app.command()(verify.verify)
app.command()(diff.diff)
app.command()(merge.merge)
app.command()(predict.predict)
app.command()(trace.trace)
app.command()(compare.compare)
app.command()(phases.phases)
app.command()(traffic.traffic)
app.command()(workload.workload)
app.command()(whatif.whatif)
app.command()(doctor.doctor)
app.command()(audit.audit)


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
        raise InputError(f"{error.format_message().rstrip('.')}. See: {command} --help") from None
    return outcome if isinstance(outcome, int) else 0
