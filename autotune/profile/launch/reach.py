"""Find where a profile may reach some of a job's ranks and not others."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autotune.core.errors import InputError
from autotune.profile.launch.command_line import (
    ASSIGNMENT,
    Launch,
    launcher_among_arguments,
    read_launch,
    script_text,
    shell_words,
)
from autotune.profile.launch.deepspeed import remote_launcher
from autotune.profile.launch.delivery import CAN_HANG, VLLM_COPIES, deliver
from autotune.profile.launch.known import names_starter
from autotune.profile.launch.scale import nodes_of

_SHELL = r"(ba|da|z|k)?sh"
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_LONGEST_VALUE = 4096  # Or a few lines like A=$A$A would fill the memory.
_WRAPPED = r"\bautotune(\.pyz)? run\b"


class _Script(NamedTuple):
    name: str
    launches: list[list[str]]
    """Its simple commands that may start ranks."""
    assigned: dict[str, str]
    """The variables that it sets to one word or quoted text."""


def hidden_launchers(
    command: Sequence[str],
    env: Mapping[str, str],
    site: Mapping[str, str],
    files: Sequence[str],
    nodes: int | None,
) -> list[str]:
    """Warn of what drops variables in a place where the command cannot be changed."""
    if not env:
        return []
    launch = read_launch(command)
    found = []
    if cleaner := _cleaner(command, launch):
        found.append(f"{cleaner} drops the profile's variables. Put `autotune run` behind it.")
    if site.get("RAY_ADDRESS") and not launch.layer("ray job", "ray start", "vllm"):
        found.append(
            "RAY_ADDRESS is set, and a running Ray cluster's workers do not get the profile. "
            "Wrap `ray job submit`, or `ray start` on every node."
        )
    where, lines, assigned = script_of(command, launch)
    for variable in sorted(assigned.keys() & env.keys()):
        if env[variable] in files and "$" not in assigned[variable]:
            found.append(
                f"{where} sets {variable}, so the profile's rules will not apply. "
                "Put `autotune run` there, behind that line."
            )
    inside = {**site, **assigned}
    if launch.layer("sbatch") or (nodes or 1) > 1:
        inside["SLURM_JOB_NUM_NODES"] = str(nodes or "unknown")
    names = [_needing_help(words, env, inside, files) for words in lines]
    is_open = not launch.layer("torchrun", "accelerate", "deepspeed", "vllm")
    if is_open and (later := launcher_among_arguments(command, launch.end)) is not None:
        where = f"the arguments of {os.path.basename(command[launch.end])}"
        names.append(_needing_help(command[later:], env, site, files))
    if name := next(filter(None, names), None):
        found.append(
            f"the profile may not reach ranks behind {name} in {where}. {CAN_HANG} "
            f"Put `autotune run` there, in front of {name}."
        )
    return found


def hang_risks(
    command: Sequence[str], site: Mapping[str, str], nodes: int | None, unguarded: Sequence[str]
) -> list[str]:
    """Say what the other nodes need, where nothing will check it. `unguarded` are our files."""
    launch = read_launch(command)
    vllm = launch.layer("vllm")
    if vllm and "ray" in (
        vllm.value("distributed-executor-backend"),
        vllm.value("data-parallel-backend"),
    ):
        return [
            f"Ray's workers get the profile only from a vLLM that reads {VLLM_COPIES}, and only "
            f"if they can read its files. {CAN_HANG} To be sure, wrap `ray start` on every node."
        ]
    lines = script_of(command, launch).launches
    scripted = [read_launch(words) for words in lines if nodes_of(words, site) != 1]
    spreads = remote_launcher(command, site) not in (None, "nossh") or any(
        each.layer("srun", "mpiexec", "sbatch", "ray job") for each in (launch, *scripted)
    )
    if spreads and unguarded:
        return [
            f"nothing checks that every node can read {os.path.dirname(unguarded[0])}. {CAN_HANG}"
        ]
    layers = [layer for each in (launch, *scripted) for layer in each.layers]
    is_one_of_many = any(
        layer.kind in ("torchrun", "accelerate", "ray start") or layer.has("nnodes", "no_ssh")
        for layer in layers
    )
    is_on_each = nodes is not None and site.get("SLURM_STEP_NUM_NODES") == str(nodes)
    if is_one_of_many and not (spreads or is_on_each):
        return [f"this starts one node's ranks only, so wrap it alike on every node. {CAN_HANG}"]
    return []


def _cleaner(command: Sequence[str], launch: Launch) -> str | None:
    """The `sudo` or `env -i` that empties the environment, unless values are spelled out later."""
    names = [os.path.basename(word) for word in command[: launch.end]]
    for index, name in enumerate(names):
        options = " ".join(command[index + 1 : launch.end])
        if (spelled := launch.layer("docker", "ray job")) and spelled.start > index:
            continue
        if name == "sudo" and not re.match(r"(-\S+ (\w+ )?)*(-\w*E|--preserve-env(?!=))", options):
            return name
        if name == "env" and re.match(r"(-i?|--ignore-environment)( |$)", options):
            return "env -i"
    return None


def script_of(command: Sequence[str], launch: Launch) -> _Script:
    """The shell code that the command runs."""
    program, *arguments = command[launch.end :] or [""]
    batch = launch.layer("sbatch")
    if batch and batch.value("wrap"):
        where, text = "--wrap", batch.value("wrap") or ""
    elif re.fullmatch(_SHELL, os.path.basename(program)):
        options = r"[-+].*|pipefail"
        given = next((word for word in arguments if not re.fullmatch(options, word)), "")
        before = arguments[: arguments.index(given)] if given else []
        is_inline = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in before)
        where, text = (f"{program} -c", given) if is_inline else (given, script_text(given))
    else:
        where, text = program, script_text(program)
        if not (program.endswith(".sh") or re.match(rf"#!.*\b{_SHELL}\b", text)):
            text = ""
    code = re.sub(r"(?m)^\s*#.*", "", text).replace("\\\n", " ")
    launches, assigned = [], dict[str, str]()
    for written in filter(None, re.split(r"[\n;|&]", code)):
        part = _VARIABLE.sub(lambda use: assigned.get(use[1] or use[2], use[0]), written)
        if re.search(_WRAPPED, part):
            assigned.clear()  # That `run` sees them itself.
        elif "=" in part or names_starter(part):
            words = shell_words(part.strip().strip("()"))
            if words[:-1] in ([], ["export"]) and (
                sets := ASSIGNMENT.fullmatch("".join(words[-1:]))
            ):
                assigned[sets[1]] = sets[2][:_LONGEST_VALUE]
            if words and words[0] not in ("echo", "printf") and names_starter(part):
                launches.append(words)
    return _Script(where, launches, assigned)


def _needing_help(
    words: Sequence[str], env: Mapping[str, str], site: Mapping[str, str], files: Sequence[str]
) -> str | None:
    """The launcher of a command that would have to be changed for its ranks to get `env`."""
    text = " ".join(words)
    if all(name in text for name in env):
        return None
    # A script may keep a launch in a variable, as in CMD="mpirun ...".
    if len(words) <= 2 and (kept := re.fullmatch(r"(?:export )?\w+=(.* .*)", text, re.DOTALL)):
        words = kept[1].split()
    launch = read_launch(words)
    if not launch.layers:
        return None
    name, nodes = os.path.basename(words[launch.layers[0].start]), nodes_of(words, site)
    if launch.layer("vllm") or (launch.launcher == "mpiexec" and nodes == 1):
        return None
    if remote_launcher(words, site):
        return name
    try:
        sent = deliver(words, env, site, files, [], nodes)
    except InputError:
        return name
    return name if sent.unreached or sent.words != list(words) else None
