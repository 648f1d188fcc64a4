"""A job of `compare --in-job` whose ranks are threads, each with its own copy of the plugin."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from autotune.comparison.in_job.arms import rule_sets
from autotune.comparison.in_job.job import Design
from autotune.comparison.in_job.records import read_records
from autotune.comparison.in_job.result import InJobResult
from autotune.libraries.nccl.in_job import with_fewer_channels
from autotune.libraries.nccl.rules import file_of_sets
from autotune.profile.model import Profile
from autotune.workloads.tracer.switching import Participant, StepTimer
from tests.support.nccl import Communicator, plugin_under_test, rule


class Store:
    """What the ranks use of torch's. The tests on mocked clusters have the real one."""

    def __init__(self):
        self._values, self._lock = {}, threading.Lock()
        self.set, self.get = self._values.__setitem__, self._values.__getitem__

    def add(self, key, amount):
        with self._lock:
            self._values[key] = self._values.get(key, 0) + amount
            return self._values[key]

    def check(self, keys):
        return all(key in self._values for key in keys)

    def compare_set(self, key, expected, value):
        assert expected == ""
        return self._values.setdefault(key, value)


class Cuda:
    """A mocked clock, whose events can be read only once the host is two steps further."""

    def __init__(self):
        self.now_s, self._recorded = 0.0, 0

    def is_initialized(self):
        return True

    def current_stream(self, gpu):
        return self

    def Event(self, enable_timing):
        return _Event()


class _Event:
    def record(self, cuda):
        cuda._recorded += 1
        self._cuda, self._number, self._at_s = cuda, cuda._recorded, cuda.now_s

    def query(self):
        return self._cuda._recorded >= self._number + 2

    def elapsed_time(self, end):
        assert end.query()
        return (end._at_s - self._at_s) * 1e3


class Rank:
    def __init__(self, job, number):
        self.number, self.cuda, self.choices = number, Cuda(), {}
        self._job, self._communicators, self._steps = job, {}, 0
        self.plugin = str(shutil.copy(plugin_under_test(), job.folder / f"{number}.so"))
        self.participant = None

    def join(self):
        job = self._job
        self.participant = Participant(
            job.folder / f"rank{self.number}.jsonl",
            {"name": "test", **asdict(job.design)},
            rank=self.number,
            world=job.world,
            store=lambda: job.store,
            timer=StepTimer(self.cuda),
            plugin=self.plugin,
        )

    def call(self, collective="allreduce", size=4096, group=1, is_simulated=False):
        """Whether a rule decided it."""
        if group not in self._communicators:
            shape = {"nodes": 1, "ranks": self._job.ranks, "abi": self._job.abi}
            self._communicators[group] = Communicator(self.plugin, id=group, **shape)
        choice = self._communicators[group].call(collective, size)
        if not is_simulated:
            self.choices.setdefault(group, []).append(choice)
        return choice.changed

    def step(self, seconds=1.0, replays=0):
        self.cuda.now_s += seconds
        self._steps += 1
        if self.participant and not self.participant.is_over:
            self.participant.step(self._steps, replays)


class SwitchedJob:
    def __init__(self, folder, monkeypatch, *, world=2, ranks=None, abi=6, **design):
        folder.mkdir(exist_ok=True)
        self.folder, self.world, self.ranks, self.abi = folder, world, ranks or world, abi
        self.design, self.store = Design(**{"steps": 150, "seed": 0} | design), Store()
        collectives = ("allreduce", "allgather", "broadcast")
        rules = tuple(rule(collective=name, nodes=1, ranks=self.ranks) for name in collectives)
        self.profile = Profile(backend="nccl", rules=rules)
        self.sets = rule_sets(self.profile, with_fewer_channels)
        (folder / "rules").write_text(file_of_sets([each.of(rules) for each in self.sets]))
        monkeypatch.setenv("NCCL_AUTOTUNE_RULES", str(folder / "rules"))
        self.members = [Rank(self, number) for number in range(world)]

    def run(self, one_step, steps=None, without_hook=()):
        """Call `one_step(rank, step)` on every rank, and check that all chose alike."""

        def train(rank):
            for step in range(steps or self.design.steps + 10):
                one_step(rank, step)

        for rank in self.members:
            if rank.number not in without_hook:
                rank.join()
        with ThreadPoolExecutor(self.world) as pool:
            list(pool.map(train, self.members))
        for group in {group for rank in self.members for group in rank.choices}:
            first, *others = (r.choices[group] for r in self.members if group in r.choices)
            assert all(choices == first for choices in others), "the job would have hung"
        return self.result()

    def result(self):
        record = read_records(self.folder, self.design.block_steps)
        return InJobResult(sets=self.sets, record=record, launch_knobs={})

    def switched_groups(self):
        made = (item for rank in self.members for item in rank.choices.items())
        return {group for group, choices in made if any(choice.changed for choice in choices)}
