"""The public interface as sets of facts, to compare with those of the first release.

The JSON files beside this one were generated from that release. Add to them, but never remove
an entry: users' scripts depend on each.
"""

import inspect
import json
import re
from pathlib import Path

import typer

from autotune.cli.app import app
from tests.support.cli import invoke


def released(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def key_paths(value, prefix=""):
    """Every key, such as `rules[].gain.low`. Findings differ by kind: `findings[cliff].bytes`."""
    paths = set()
    if isinstance(value, dict):
        for key, inner in value.items():
            path = f"{prefix}.{key}" if prefix else key
            paths |= {path} | key_paths(inner, path)
    elif isinstance(value, list):
        for inner in value:
            kind = inner["kind"] if prefix == "findings" else ""
            paths |= key_paths(inner, f"{prefix}[{kind}]")
    return paths


def json_keys(command, *arguments):
    result = invoke(command, "--json", *arguments)
    assert result.returncode in (0, 1) and result.stdout, result.stderr
    return key_paths(json.loads(result.stdout))


def command_line():
    """For each command, what it accepts and what it requires."""
    root = typer.main.get_command(app)
    context = root.context_class(root, **root.context_settings)
    found = {"autotune": _parameters(root, context)}
    for name in root.list_commands(context):
        command = root.get_command(context, name)
        inner = command.context_class(command, parent=context, **command.context_settings)
        found[name] = _run_parameters() if name == "run" else _parameters(command, inner)
    return found


def _parameters(command, context):
    accepts, requires, position = [], [], 0
    for parameter in command.get_params(context):
        if parameter.param_type_name == "argument":
            position += 1
            names = [f"argument {position}: {parameter.metavar}"]
            forms = ["", " ..."] if parameter.nargs == -1 else [""]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            forms = [""] if parameter.is_flag else [" VALUE"]
            if parameter.multiple:
                forms.append(" VALUE ...")
        accepts += [name + form for name in names for form in forms]
        if parameter.required:
            requires.append(names[0])
    return {"accepts": accepts, "requires": requires}


def _run_parameters():
    """`run` has a parser of its own, which only its help shows."""
    text = invoke("run", "--help").stdout
    accepts = []
    for spellings in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
        form = " VALUE" if re.search(r" [A-Z]+$", spellings) else ""
        accepts += [name + form for name in re.findall(r"--?[a-z][\w-]*", spellings)]
    arguments = re.findall(r"^  ([A-Z]+)\b", text, re.MULTILINE)
    requires = [f"argument {n}: {name}" for n, name in enumerate(arguments, 1)]
    return {"accepts": requires + accepts, "requires": requires}


def signature(function):
    """The ways to pass each parameter, its default, and which parameters must be given."""
    accepts, requires = [], []
    for position, parameter in enumerate(inspect.signature(function).parameters.values(), 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            accepts.append("**")
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            accepts.append(f"argument {position}: {parameter.name}")
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            accepts.append(f"{parameter.name}=")
        if parameter.default is parameter.empty:
            requires.append(parameter.name)
        else:
            accepts.append(f"{parameter.name} defaults to {parameter.default!r}")
    return {"accepts": accepts, "requires": requires}
