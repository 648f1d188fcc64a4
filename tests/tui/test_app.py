"""The interface at 80 by 24, by keyboard alone."""

import asyncio
import functools
import json
import re
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from textual.widgets import Input

from autotune.core.spec import build_spec
from autotune.runs.folder import RunFolder
from autotune.runs.status import read_status
from autotune.tui.app import AutotuneApp
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.landscapes import write_landscape
from tests.support.mpi import open_mpi, processes_naming

OUT = Path("[red]run")
PATIENCE_S = 120


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def piloted(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def start(path=None, cluster=None, spec=None, out=OUT):
    app = AutotuneApp(path, cluster, spec, lambda: out)
    app.NOTIFICATION_TIMEOUT = PATIENCE_S  # Or a message could expire before it is seen.
    return app.run_test(size=(80, 24), notifications=True)


def screen(pilot):
    return "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())


async def until(condition, describe):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, describe()
        await asyncio.sleep(0.05)


async def shows(pilot, *words):
    await until(lambda: all(word in screen(pilot) for word in words), lambda: screen(pilot))
    return screen(pilot)


async def focuses(pilot, name):
    await until(lambda: getattr(pilot.app.focused, "id", None) == name, lambda: pilot.app.focused)


@asynccontextmanager
async def held_while_measuring(tuner, out):
    """Left alone, a small run could end between two polls of the screen, or two keys."""
    folder = RunFolder(out)

    def has_timed_the_default():
        assert tuner.is_running, tuner.output()
        measurements = folder.read_measurements() if folder.has_run() else []
        return any(m.time_us and not m.config for m in measurements)

    await until(has_timed_the_default, tuner.output)
    process = psutil.Process(tuner._process.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def fill(pilot, **fields):
    for key, text in fields.items():
        pilot.app.screen.query_one(f"#{key}", Input).value = text


def test_it_refuses_without_a_terminal():
    assert_refused(invoke("ui"), "terminal", "ssh -t")


@piloted
async def test_errors_stand_beside_their_fields_as_text():
    async with start() as pilot:
        fill(pilot, collectives="[/b]", budget="soon")
        await pilot.press("ctrl+r")
        rows = {row[2:14].strip(): row for row in (await shows(pilot, "! ")).splitlines()}
        assert '! collective "[/b]"' in rows["Collectives"]
        assert '! "soon" is not' in rows["Budget"]
        await focuses(pilot, "collectives")

        fill(pilot, collectives="", budget="", out="--budget")
        Path("--budget").write_text("mine")
        await pilot.press("ctrl+r")
        rows = {row[2:14].strip(): row for row in (await shows(pilot, "is a file")).splitlines()}
        assert "! --budget is a file" in rows["Run folder"]
        assert "!" not in rows["Budget"]


@piloted
async def test_saving_keeps_other_keys_and_asks_before_replacing():
    path, mine = Path("mine.yaml"), "margin: 5%\nbudget: 10m\nranks: 2\nnodes: 2:64\n"
    path.write_text(mine)
    async with start(spec=path) as pilot:
        await shows(pilot, "10m", "2:64", "Kept from mine.yaml: margin")
        fill(pilot, ranks="", nodes="2:16", sizes="1KiB")
        await pilot.press("ctrl+s", "enter")
        await shows(pilot, "mine.yaml exists")
        await pilot.press("enter", "n")
        assert path.read_text() == mine
        await pilot.press("ctrl+s", "enter", "y")
        await shows(pilot, "Saved mine.yaml")
    spec = build_spec(path, {}, str)
    assert (spec.margin, spec.budget, spec.ranks, spec.sizes) == (0.05, 600, [], "1KiB")
    assert spec.nodes == range(2, 17)


@piloted
async def test_a_whole_replayed_run():
    ratios = {"ring": lambda cell: 0.5 if cell.bytes > 64 else 2}
    write_landscape(Path("l.csv"), ratios, sizes=(64, 2**16, 2**18))
    async with start() as pilot:
        await pilot.press("enter", "end", "enter")
        await shows(pilot, "Landscape")
        await pilot.press("tab", *"l.csv", "enter")
        await shows(pilot, "4 ranks on 1 node", "Nothing is dropped", "[red]run")
        assert not OUT.exists()
        await pilot.press("r")
        text = await shows(
            pilot,
            "Finished.",
            "in 2 of 3 cells",
            "(0.80r) confirmed in a replay",
            "replayed): [red]run",
        )
        row = next(row for row in text.splitlines() if row.startswith("allreduce"))
        kept, *gains = row.split()[2:]
        assert kept == "▸="
        assert [float(gain.removesuffix("r")) for gain in gains] == pytest.approx(
            [0.5, 0.5], abs=0.06
        )
        await pilot.press("right")
        await shows(pilot, "allreduce of 64 KiB", "95% interval", "ring")
        await pilot.press("2")
        await shows(pilot, "simulated launches", "Measured at")
        await pilot.press("3")
        await shows(pilot, "simulated time", "autotune run")
        await pilot.press("4")
        await shows(pilot, "Tuned time / default time")
        await pilot.press("escape")
        await shows(pilot, "what to tune")


@piloted
async def test_imported_times_are_never_shown_as_confirmed():
    write_landscape(Path("l.csv"), {"ring": 0.5}, sizes=(64, 1024))
    assert invoke("import", "l.csv", "--out", "logs").returncode == 0
    async with start(Path("logs")) as pilot:
        await shows(pilot, "▸0.50? 0.50?", "NOT confirmed", "imported")
        await pilot.press("o", *"no", "enter")
        await shows(pilot, "! no is not a run folder")


@pytest.mark.live
@piloted
async def test_quitting_a_live_run_asks_and_leaves_no_rank(tmp_path):
    Path("cluster.json").write_text(json.dumps(open_mpi().cluster()))
    Path("s.yaml").write_text(
        "backend: openmpi\ncollectives: allreduce\nranks: 2\nknobs: algorithm\nbudget: 10m\n"
    )
    out = tmp_path / "live"
    async with start(cluster=Path("cluster.json"), spec=Path("s.yaml"), out=out) as pilot:
        await pilot.press("ctrl+r")
        await shows(pilot, "2 ranks on 1 node")
        await pilot.press("r")
        await shows(pilot, "Running.")
        tuner = pilot.app.tuner
        async with held_while_measuring(tuner, out):
            await shows(pilot, "Running.", "NOT confirmed")
            await pilot.press("q")
            await shows(pilot, "Stop the run and quit?")
            await pilot.press("n")
            await until(lambda: "and quit?" not in screen(pilot), lambda: screen(pilot))
            assert tuner.is_running and not tuner.was_stopped
            await pilot.press("q")
            await shows(pilot, "Stop the run and quit?")
            await pilot.press("y")
            await shows(pilot, "Waiting for the ranks to end.")
        await until(lambda: not tuner.is_running, tuner.output)
    assert tuner.exit_status == 143
    assert processes_naming(out) == []
    assert read_status(out).state == "stopped"


@piloted
async def test_a_submitted_job_is_followed_and_can_be_cancelled(tmp_path, monkeypatch):
    scripts = {
        "sbatch": "echo 77",
        "squeue": f"echo 'PENDING|Priority||{tmp_path / 'job'}'",
        "scancel": f'echo "$@" > {tmp_path / "cancelled"}',
    }
    for name, line in scripts.items():
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    Path("c.yaml").write_text("launcher: slurm\nranks_per_node: 2\n")
    async with start(cluster=Path("c.yaml"), out=Path("job")) as pilot:
        await pilot.press("ctrl+r")
        await shows(pilot, "! a submitted job")
        await focuses(pilot, "nodes")
        await pilot.press("2", "enter")
        await shows(pilot, "4 ranks on 2 nodes")
        await pilot.press("r")
        await shows(pilot, "Queued as job 77")
        await pilot.press("x")
        await shows(pilot, "Cancel job 77?")
        await pilot.press("y")
        await shows(pilot, "Slurm is ending job 77")
    assert Path("cancelled").read_text() == "77\n"


@piloted
async def test_a_key_switches_to_the_best_seen():
    async with start(ROOT / "tests/formats/v1/tune-short") as pilot:
        assert "NOT shipped" not in await shows(pilot, "default kept", "Confirmed/best seen")
        await pilot.press("b")
        text = await shows(pilot, "optimistic, NOT shipped", "out of budget")
        assert re.search(r"▸0\.\d\d\?", text)
