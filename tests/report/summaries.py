"""Made-up runs for the report's tests."""

import random
from dataclasses import replace
from pathlib import Path

from autotune.core.cell import COLLECTIVES, Cell, Scale, nearest_cell
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.system import System
from autotune.evidence.cell_results import CellResult, Outcome, Reason
from autotune.health.diagnosis.tails import Tail
from autotune.health.findings import Finding
from autotune.profile.model import Cost, PredictedGain, Profile, Rule
from autotune.report.view.summary import Summary
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record, RunKind, Source

RING = Config({"algorithm": "ring"})
CONFIGS = [
    Config({"algorithm": algorithm, **segments})
    for algorithm in ("ring", "recursive_doubling", "rabenseifner", "binomial", "pipeline")
    for segments in ({}, {"segment_bytes": 65536})
]
HOSTILE = "</script><img src=x onerror=alert(1)>[/bold][red]{{7*7}}&amp;<!--"


def gain(speedup):
    return Gain(speedup=speedup, low=speedup * 0.96, high=speedup * 1.05, launches=3)


def result(size=65536, outcome=Outcome.DEFAULT_KEPT, *, ranks=2, collective="allreduce", **rest):
    cell = Cell(collective=collective, nodes=1, ranks=ranks, bytes=size)
    return CellResult(cell=cell, outcome=outcome, **rest)


def faster(size=65536, speedup=2.0, config=RING, **rest):
    return result(size, Outcome.FASTER, default_us=80.0, config=config, gain=gain(speedup), **rest)


def summary(*cells, labels=(), backend="openmpi", **rest):
    rules = tuple(
        Rule(
            collective=r.cell.collective,
            nodes=r.cell.nodes,
            ranks=r.cell.ranks,
            min_bytes=r.cell.bytes,
            max_bytes=2 * r.cell.bytes - 1,
            config=r.config,
            gain=r.gain,
        )
        for r in cells
        if r.config
    )
    cost = Cost(measured_s=38.2, launches=9, measurements=2140)
    return Summary(
        folder=Path("runs/demo"),
        system=System(
            name="demo",
            backend=backend,
            fingerprint={"library": "Open MPI 5.0.8"},
            labels=labels,
            cores_per_node=2,
        ),
        profile=Profile(backend=backend, rules=rules, cost=cost, path=Path("runs/demo/p.json")),
        cells=cells,
        **rest,
    )


def every_outcome():
    return summary(
        faster(1024, tried=((RING, 0.4), (CONFIGS[2], 0.61))),
        result(2048, default_us=9.0),
        result(4096, Outcome.UNAFFECTED, default_us=9.0, gain=gain(1.01)),
        result(8192, Outcome.SLOWER, default_us=9.0, gain=gain(0.8)),
        result(16384, Outcome.FAILED),
        result(32768, Outcome.NOT_MEASURED),
        result(1024, ranks=4),
        labels=("loopback",),
        noise=0.012,
        notes=("The budget ran out early.",),
    )


def with_best_seen():
    """A rule that replaces ring/LL, a gain that was lost, and a default that nothing beat."""
    own = Config({"algorithm": "ring", "protocol": "ll", "channels": 2})
    tree = Config({"algorithm": "tree", "protocol": "simple"})
    kept = result(4096, default_us=9.0, default_choice=own, best_config=Config(), best_ratio=1.0)
    lost = {"best_ratio": 0.8, "reason": Reason.LOST, "reason_detail": "It took 1.02."}
    return summary(
        faster(1024, config=tree, default_choice=own, best_config=tree, best_ratio=0.5),
        replace(kept, cell=result(2048).cell, best_config=tree, **lost),
        kept,
        labels=("loopback",),
        notes=("A long note. " * 12,) * 6,
        skipped_knobs={f"Reason {n}": ["A_LONG_NAME"] * 9 for n in range(12)},
    )


def predicted(size):
    guess = PredictedGain(speedup=1.25, low=0.9, high=2.0)
    return result(size, Outcome.PREDICTED, config=RING, predicted=guess)


def unconfirmed(size):
    return result(size, Outcome.UNCONFIRMED, default_us=10.0, config=RING, rival=(RING, 4.0))


def logged(size, time_us, config=None, *, ranks=2, **rest):
    cell = result(size, ranks=ranks).cell
    rest = {"phase": Phase.IMPORTED, "launch": 1, "source": "a.log"} | rest
    return Measurement(cell=cell, config=config or Config(), time_us=time_us, **rest)


def run_folder(path, measurements, kind=RunKind.IMPORT, **rest):
    labels = ("imported",) if kind == "import" else ()
    system = System(name="demo", backend="nccl", fingerprint={"library": "nccl"}, labels=labels)
    cells = sorted({m.cell for m in measurements})
    folder = RunFolder(path)
    path.mkdir(exist_ok=True)
    folder.write_record(
        Record(
            started="",
            kind=RunKind(kind),
            spec={},
            system=system,
            cells=cells,
            finished=True,
            **rest,
        )
    )
    journal.append(folder.journal_path, measurements)
    return folder


def hostile():
    """Markup in every field that a user or a library writes."""
    config = Config({"algorithm": HOSTILE})
    text = f"{HOSTILE}\x1b[2J\udcff"
    cell = faster(config=config, tried=((Config({HOSTILE: text}), 0.9),))
    fault = Measurement(cell=cell.cell, config=config, status=Status.WRONG, detail=text)
    finding = Finding(kind="cliff", message=text, evidence=text, advice=f"`{text}`")
    source = Source(name=text, file=text, failure=text)
    run = summary(cell, faults=(fault,), notes=(text,), findings=(finding,), sources=(source,))
    system = replace(
        run.system,
        name=text,
        fingerprint={"library": text},
        metadata={text: {text: [{text: text}]}},
    )
    profile = replace(run.profile, env={"X": text}, path=Path(text))
    return replace(run, system=system, profile=profile)


def sweep(collectives, sizes, scales, holes=0.0):
    rng = random.Random(0)
    cells = {}
    for collective in COLLECTIVES[:collectives]:
        for scale in scales:
            for index, size in enumerate(sizes):
                if index % 3 == 0:
                    winner = rng.choice(CONFIGS) if rng.random() < 0.5 else None
                if rng.random() < holes:
                    continue
                cell = nearest_cell(collective, scale, size, 4)
                tried = tuple((config, rng.uniform(0.8, 2)) for config in rng.sample(CONFIGS, 5))
                time_us = 5 + size / 900
                band_us = (0.9 * time_us, 1.2 * time_us)
                base = result(default_us=time_us, default_band_us=band_us, tried=tried)
                if winner:
                    speedup = 1.05 + rng.expovariate(2.5)
                    base = replace(base, outcome=Outcome.FASTER, config=winner, gain=gain(speedup))
                best, ratio = min(tried, key=lambda entry: entry[1])
                if ratio < (base.ratio or 1):
                    base = replace(base, best_config=best, best_ratio=ratio, reason=Reason.NOISE)
                cells[cell] = replace(base, cell=cell)
    tails = {
        cell: Tail(p50_us=r.default_us, p95_us=2 * r.default_us, p99_us=None, jitter=0.1, n=150)
        for cell, r in cells.items()
    }
    return summary(*cells.values(), noise=0.021, tails=tails)


def typical():
    return sweep(9, [32 * 4**n for n in range(11)], [Scale(nodes=1, ranks=n) for n in (2, 4)])


def largest():
    nodes = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256)
    scales = [Scale(nodes=n, ranks=2 * n) for n in nodes]
    return sweep(9, [8 * 2**n for n in range(30)], scales, holes=0.05)
