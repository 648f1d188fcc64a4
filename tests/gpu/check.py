"""`make gpu-check`: all that needs one real GPU, within nine minutes and with no network.

It runs the checkout in the Python that starts it, and installs nothing. This file needs only the
standard library, so that it can still say which packages are missing.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
TUNED_VARIABLE = "AUTOTUNE_TEST_TUNED"
_GRACE_S = 3
_SHOWN_LINES = 60
_PYTHON = (sys.executable, "-P")
_AUTOTUNE = (*_PYTHON, "-m", "autotune")
_DESCRIBE = """
import importlib.util, sys
needed = '''hypothesis jinja2 joblib msgspec numpy optuna psutil pydantic pytest pytest_timeout
    rich scipy sklearn threadpoolctl torch typer yaml'''
if missing := [name for name in needed.split() if not importlib.util.find_spec(name)]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}. See docs/gpu-check.md.")
import torch
print(f"Python {sys.version.split()[0]}, torch {torch.__version__}")
"""


@dataclass(frozen=True)
class Step:
    name: str
    allowed_s: float
    """It also gets what the steps before it have left, but never the time of a later one."""
    command: tuple
    expects: str = ""
    """A pattern that its output must match, since a command can succeed by doing nothing."""
    statuses: tuple = (0,)
    needs_mps: bool = False
    output: Path | None = None
    """Where standard output goes, if not into the summary."""


@dataclass(frozen=True)
class Outcome:
    step: Step
    problem: str | None
    seconds: float
    text: str

    @property
    def verdict(self):
        return f"FAILED: {self.problem}" if self.problem else "ok"


def tuning(out, budget_s):
    """The run that the GPU tests check."""
    cells = ("--collectives", "allreduce,allgather,reduce_scatter", "--sizes", "1KiB:4MiB")
    return _tune(out, budget_s, "--ranks", "2,4", *cells)


def _tune(out, budget_s, *options):
    return ("tune", "--share-gpu", *options, "--budget", f"{budget_s:.0f}s", "--out", out)


def write_stand_in(path, ranks):
    """Write rules with unusual choices for every size, which need no tuning."""
    algorithms = {"allreduce": "tree", "allgather": "ring", "reduce_scatter": "ring"}
    rules = [
        {"collective": name, "nodes": ranks, "ranks": ranks, "min_bytes": 0, "max_bytes": 2**40}
        | {"config": {"algorithm": algorithm, "protocol": "ll", "channels": 1}}
        for name, algorithm in algorithms.items()
    ]
    path.write_text(json.dumps({"format": 1, "backend": "nccl", "rules": rules}))
    return path


def steps(work, out, slowdown):
    """Each is made only when its turn comes, and takes what the earlier ones have left it."""
    yield Step("plugin", 10, (*_PYTHON, ROOT / "hatch_build.py"))
    yield Step("packages", 12, (*_PYTHON, "-c", _DESCRIBE))

    tuned, loaded = work / "tune", work / "under-load"
    yield Step("tune", 145, (*_AUTOTUNE, *tuning(tuned, 130 * slowdown)), "Loopback")
    few = ("--ranks", "2", "--collectives", "allreduce", "--sizes", "64KiB,1MiB,4MiB")
    under_load = _tune(
        loaded, 55 * slowdown, "--under-load", *few, "--knobs", "algorithm,channels"
    )
    yield Step("tune under load", 65, (*_AUTOTUNE, *under_load), "Loopback")

    measured = next((run for run in (tuned, loaded) if (run / "profile.json").exists()), tuned)
    yield Step("show", 3, (*_AUTOTUNE, "show", measured), "Tuned with library nccl")
    export = ("export", measured, "--format", "landscape", "--by-launch")
    yield Step(
        "landscape", 5, (*_AUTOTUNE, *export), r"\A.*\blaunch\b.*\n.", output=out / "landscape.csv"
    )

    tests = ("-m", "pytest", "-m", "gpu", "-v", "--tb=short", "--basetemp", work / "tests")
    yield Step("tests", 85, (*_PYTHON, *tests, ROOT / "tests/gpu"), r"\d+ passed")

    profile, statuses = tuned / "profile.json", (0,)
    if not (profile.exists() and json.loads(profile.read_text()).get("rules")):
        # These rules may well lose, for which `verify` gives status 1.
        profile, statuses = write_stand_in(work / "stand-in.json", 2), (0, 1)
    verify = ("verify", profile, "--share-gpu", "--budget", f"{55 * slowdown:.0f}s")
    was_judged = r"(?s)\A(?!.*\bfailed\b).*\b(holds?|loses?|no longer shown)\b"
    yield Step("verify", 65, (*_AUTOTUNE, *verify), was_judged, statuses)

    job = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2")
    job += ("--master-addr", "127.0.0.1", ROOT / "examples/training/train.py", "--share-gpu")
    trace = ("trace", "--out", work / "trace", "--", *job, "--mode", "fsdp", "--steps", "8")
    yield Step("trace", 25, (*_AUTOTUNE, *trace), needs_mps=True)
    yield Step("workload", 5, (*_AUTOTUNE, "workload", work / "trace"), "reduce_scatter")
    compare = ("compare", profile, "--pairs", "2", "--metric", "step time: ([0-9.]+)", "--", *job)
    # Five starts, in each of which torchrun and then its ranks import torch.
    yield Step("compare", 55, (*_AUTOTUNE, *compare), needs_mps=True)
    # Tuned rules need not cover the example's calls, and these do.
    switched = write_stand_in(work / "switched.json", 2)
    in_job = ("compare", switched, "--in-job", "--steps", "150", "--stop", "--", *job)
    in_job += ("--mode", "fsdp", "--layers", "1", "--heads", "1", "--steps", "100000")
    # Status 1 is for a control that differs by chance too. A job that was not switched has no row.
    has_arms = r"(?s)\A(?!.*\berror: ).*\nprofile +\d+ "
    yield Step("compare in job", 25, (*_AUTOTUNE, *in_job), has_arms, (0, 1), needs_mps=True)

    phases = ("phases", "allreduce", "--share-gpu", "--ranks", "2", "--sizes", "64KiB,4MiB")
    yield Step("phases", 25, (*_AUTOTUNE, *phases, "--out", work / "phases"), "Loopback")


def run(step, limit_s, env, log):
    """Whatever happens to a step is its outcome, and leaves the next one free to start."""
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        errors = stack.enter_context(log.open("w"))
        output = stack.enter_context(step.output.open("w")) if step.output else errors
        try:
            env = env | (stack.enter_context(_mps(env)) if step.needs_mps else {})
            status = _wait(step.command, env, output, errors, started + limit_s - _GRACE_S)
            problem = None if status in step.statuses else f"exit status {status}"
        except subprocess.TimeoutExpired:
            problem = f"over its limit of {limit_s:.0f} s"
        except Exception as error:
            problem = f"could not start: {error!r}"
    if not (problem or re.search(step.expects, (step.output or log).read_text(errors="replace"))):
        problem = "its output is not what was expected"
    return Outcome(step, problem, time.monotonic() - started, log.read_text(errors="replace"))


def _mps(env):
    from autotune.libraries.nccl.shared_gpu import private_mps

    return private_mps(env)


def _wait(command, env, output, errors, deadline):
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
    process = subprocess.Popen(command, env=env, cwd=ROOT, start_new_session=True, **streams)
    try:
        return process.wait(deadline - time.monotonic())
    finally:
        # Ranks have sessions of their own, so their launcher first gets the time to end them.
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def summary(outcomes, work, ending):
    lines = ["# GPU check", "", ending, ""]
    lines += [f"The ranks shared one GPU over loopback. Run folders and whole logs: {work}", ""]
    lines += ["| Step | Seconds | Result |", "|---|---|---|"]
    lines += [f"| {o.step.name} | {o.seconds:.0f} | {o.verdict} |" for o in outcomes]
    for outcome in outcomes:
        words = ("..." if "\n" in str(word) else str(word) for word in outcome.step.command)
        tail = outcome.text.splitlines()[-_SHOWN_LINES:]
        lines += ["", f"## {outcome.step.name}", "", "```", f"$ {shlex.join(words)}", *tail, "```"]
    return "\n".join([*lines, ""])


def check(planned, work, path, slowdown=1.0):
    """Run the steps, and give those that failed. The summary is written anew after each."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "COLUMNS": "120"}
    env[TUNED_VARIABLE] = str(work / "tune")
    outcomes, deadline = [], time.monotonic()
    for step in planned:
        path.write_text(summary(outcomes, work, f"Not finished: it was at {step.name}."))
        deadline += step.allowed_s * slowdown
        outcome = run(step, deadline - time.monotonic(), env, work / f"{step.name}.log")
        print(f"{step.name:<16}{outcome.seconds:4.0f} s  {outcome.verdict}", flush=True)
        outcomes.append(outcome)
    failed = [outcome.step.name for outcome in outcomes if outcome.problem]
    ending = f"Failed: {', '.join(failed)}." if failed else "Every step passed."
    path.write_text(summary(outcomes, work, ending))
    print(f"{ending} Summary: {path}")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for summary.md and landscape.csv")
    parser.add_argument("--slowdown", type=float, default=1.0, help="multiplies every time limit")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    out, work = options.out.absolute(), Path(tempfile.mkdtemp(prefix="gpu-check-"))
    out.mkdir(parents=True, exist_ok=True)
    planned = steps(work, out, options.slowdown)
    return bool(check(planned, work, out / "summary.md", options.slowdown))


if __name__ == "__main__":
    sys.exit(main())
