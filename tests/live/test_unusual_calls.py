"""Every MPI algorithm, deployed as a rule, against calls that are legal but unusual.

A rule covers exactly the size of its call. A rank that looks up any other size gets the default,
and then disagrees with the rest.

Calls that fail with no rule at all are left out: one element of an empty type against none of
another, and in MPICH a strided type in a reduce to a root other than 0 or in a non-commutative
reduce_scatter.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from itertools import cycle, product, zip_longest
from pathlib import Path
from typing import NamedTuple

import pytest

from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.space import load_space
from autotune.libraries.mpich.algorithms import SELECTIONS
from autotune.libraries.openmpi.algorithms import TUNED
from autotune.profile.deployment import deploy
from autotune.profile.hazards import Use
from autotune.profile.model import Profile, Rule
from autotune.profile.target import target_for
from tests.support.deploying import needs
from tests.support.mpi import CROWDED, SERIES, open_mpi
from tests.support.mpich import installed_mpich

SOURCE = Path(__file__).with_name("programs") / "unusual_calls.c"
RANKS = (5, 4, 3, 2)
# None, fewer than ranks, and an odd count that is past the eager limit and fills several segments.
COUNTS = (0, 1, 1201)
SEGMENT_BYTES = 2048
REDUCTIONS = [
    *(("plain", "sum"), ("plain", "maxloc"), ("strided", "user")),
    *(("plain", "ordered"), ("strided", "ordered")),
]
MOVES = [("strided", "none"), ("mixed", "none")]
STYLES = {
    "allgather": ("apart", "in_place", "in_place_no_count"),
    "alltoall": ("apart", "in_place", "in_place_no_count"),
    "broadcast": ("apart",),
    "gather": ("apart", "in_place", "in_place_no_count"),
    "scatter": ("apart", "in_place", "no_count"),
    "allreduce": ("apart", "in_place"),
    "reduce": ("apart", "in_place"),
    "reduce_scatter": ("apart", "in_place", "uneven", "uneven_in_place"),
    "reduce_scatter_block": ("apart", "in_place"),
}


class Call(NamedTuple):
    """A line of the program's input."""

    collective: str
    ranks: int
    count: int
    root: int
    types: str
    op: str = "none"
    style: str = "apart"

    def rule(self, config):
        blocks = 1 if self.collective in ("allreduce", "reduce", "broadcast") else self.ranks
        if "uneven" in self.style:
            blocks = sum((rank + self.root) % 3 for rank in range(self.ranks))
        size = blocks * self.count * (12 if self.op == "maxloc" else 4)
        place = {"collective": self.collective, "nodes": 1, "ranks": self.ranks}
        return Rule(**place, min_bytes=size, max_bytes=size, config=config)

    def is_exposed_to(self, hazard, config):
        return {
            "assume_commutative": self.op == "ordered",
            "assume_matching_counts": "no_count" in self.style,
            "assume_matching_types": self.types == "mixed",
            "noncommutative": self.op == "maxloc" or self.types == "strided",
            "pairwise": self.style == "uneven_in_place",
        }[hazard.assumption or config["algorithm"]]


@dataclass(frozen=True)
class Library:
    backend: str
    version: str
    launcher: list
    env: dict
    program: Path

    def configs(self, collective):
        """Each algorithm that a rule may name, with the shipped fan-outs, whole and segmented."""
        known = (TUNED if self.backend == "openmpi" else SELECTIONS).get(collective)
        entries = {e.algorithm: e for e in load_space(self.backend).per_call.get(collective, [])}
        for name in known.algorithms if known else ():
            if name not in entries:
                yield Config({"algorithm": name})
            elif (entry := entries[name]).is_in(self.version):
                segments = sorted({min(size, SEGMENT_BYTES) for size in entry.segment_bytes})
                for segment, fanout in product(segments, entry.fanout):
                    knobs = {"algorithm": name, "segment_bytes": segment, "fanout": fanout}
                    yield Config({knob: value for knob, value in knobs.items() if value})

    def hazards(self, collective, ranks, config):
        use = Use(collective, ranks, config, self.version)
        return [hazard for hazard in target_for(self.backend).known_hazards if hazard.applies(use)]

    def calls(self, collective, ranks, counts=COUNTS):
        roots = cycle(range(ranks))
        kinds = REDUCTIONS if "reduce" in collective else MOVES
        for (types, op), style, count in product(kinds, STYLES[collective], counts):
            # Mixed types go to each root, since the root's own type matters.
            has_root = collective in ("broadcast", "gather", "scatter") and types == "mixed"
            for root in range(ranks) if has_root else [(next(roots) + count) % ranks]:
                call = Call(collective, ranks, count, root, types, op, style)
                if not self.breaks_untuned(call):
                    yield call

    def breaks_untuned(self, call):
        if call.types == "mixed":
            return call.count == 0  # One empty type, against none of another.
        if self.backend == "openmpi":
            return False
        if call.collective == "reduce":
            return call.types == "strided" and call.root != 0
        is_scattered = call.collective.startswith("reduce_scatter")
        return is_scattered and (call.types, call.op) == ("strided", "ordered")

    def can_deploy(self, rule):
        try:
            target_for(self.backend).check(rule)
        except InputError:
            return False
        return True

    def failures(self, cases, hang_s=300):
        """Make each call under a rule for its configuration, and give the cases that failed."""
        folder = self.program.parent
        rules = tuple(dict.fromkeys(call.rule(config) for call, config in cases if config))
        lines = (" ".join(map(str, call)) + "\n" for call, _ in cases)
        (folder / "calls.txt").write_text("".join(lines))
        ranks = max(call.ranks for call, _ in cases)
        command = [*map(str, (*self.launcher, "-n", ranks, self.program, "calls.txt", hang_s))]
        site, profile = os.environ | self.env, Profile(backend=self.backend, rules=rules)
        deployed = deploy(profile, site, nodes=1, folder=folder, command=command)
        assert len(deployed.rules) == len(rules)
        result = subprocess.run(
            command,
            env=site | deployed.env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        numbers = re.findall(r"^(?:wrong|hang|crash|error) (\d+)$", result.stdout, re.MULTILINE)
        if not numbers and "Assertion failed" in result.stderr:  # MPICH's, which names no call.
            return cases
        assert numbers or f"done {len(cases)}" in result.stdout, result.stdout + result.stderr
        # A corrupted heap may show only in MPI_Finalize, after the last call.
        return [cases[n] for n in sorted({min(int(n), len(cases) - 1) for n in numbers})]


def built(folder, include, libmpi):
    program, linking = folder / "unusual_calls", [libmpi, f"-Wl,-rpath,{libmpi.parent}"]
    command = [needs("cc"), "-O1", "-Wall", f"-I{include}", "-o", program, SOURCE, *linking]
    subprocess.run(command, check=True)
    return program


@pytest.fixture(scope="module", params=[*SERIES, "mpich"])
def library(request, tmp_path_factory):
    is_mpich = request.param == "mpich"
    mpi = installed_mpich() if is_mpich else open_mpi(request.param)
    # Debian keeps the header beside the library, and a wheel above it.
    places = (mpi.libmpi.parent / "openmpi" / "include", mpi.libmpi.parents[1] / "include")
    include = next((place for place in places if (place / "mpi.h").exists()), None)
    if include is None:
        pytest.skip(f"no mpi.h for {mpi.libmpi}")
    program = built(tmp_path_factory.mktemp("unusual"), include, mpi.libmpi)
    if is_mpich:
        return Library("mpich", "mpich-5.0", [mpi.mpiexec], mpi.env, program)
    env = mpi.env | {"OMPI_MCA_odls_base_sigkill_timeout": "0"}  # Or each abort takes a second.
    return Library("openmpi", f"openmpi-{mpi.version}", [mpi.mpiexec, *CROWDED], env, program)


def test_no_rule_breaks_a_call_unless_a_hazard_says_so(library):
    # One launch has one configuration of each collective. Safe ones go together, because some
    # algorithms call other collectives and so follow their rules.
    columns = [
        sorted(library.configs(name), key=lambda c: len(library.hazards(name, RANKS[0], c)))
        for name in STYLES
    ]
    for row in zip_longest(*columns):
        cases = [
            (call, config)
            for ranks in RANKS
            for name, config in zip(STYLES, row, strict=True)
            if config
            for call in library.calls(name, ranks)
            if library.can_deploy(call.rule(config))
            and not any(
                call.is_exposed_to(h, config) for h in library.hazards(name, ranks, config)
            )
        ]
        assert library.failures(cases) == []


def hazardous(library, ranks, assumption):
    """For each algorithm with such a hazard, its first configuration and the exposed calls."""
    found = {}
    for name in STYLES:
        for config in library.configs(name):
            for hazard in library.hazards(name, ranks, config):
                if hazard.assumption == assumption:
                    calls = [
                        c for c in library.calls(name, ranks) if c.is_exposed_to(hazard, config)
                    ]
                    found.setdefault((name, config["algorithm"]), [(c, config) for c in calls])
    return found


def test_each_algorithm_that_is_held_back_breaks_a_call(library):
    found = hazardous(library, 4, "assume_matching_types") | hazardous(library, 4, None)
    assert found
    assert [name for name, cases in found.items() if not library.failures(cases, hang_s=1)] == []


@pytest.mark.parametrize("library", SERIES, indirect=True)
def test_each_algorithm_that_needs_commutativity_gives_wrong_data(library):
    cases = [
        (call._replace(count=100 + number), config)
        for number, ((call, config), *_) in enumerate(
            hazardous(library, 5, "assume_commutative").values()
        )
    ]
    assert library.failures(cases) == cases


@pytest.mark.parametrize("library", ["5.0"], indirect=True)
def test_sparbit_needs_the_true_count_even_in_place(library):
    cases = hazardous(library, 4, "assume_matching_counts")["allgather", "sparbit"]
    # A rule for the size that these calls look up.
    empty = Call("allgather", 4, 0, 0, "plain"), cases[0][1]
    assert library.failures([empty, *(case for case in cases if case[0].types != "mixed")])


@pytest.mark.parametrize("library", ["5.0"], indirect=True)
def test_a_linear_allgather_inherits_the_hazard_of_its_broadcast(library):
    """The broadcast rule stands in for Open MPI's own choice on 256 to 1023 ranks."""
    linear, split = Config({"algorithm": "linear"}), Config({"algorithm": "split_binary_tree"})
    broadcast = Call("broadcast", 3, 3 * 101, 0, "plain"), split
    allgather = Call("allgather", 3, 101, 0, "mixed"), linear
    assert not library.failures([broadcast])
    assert library.failures([broadcast, allgather], hang_s=1)
    assert [n for n in (3, 256, 257) if library.hazards("allgather", n, linear)] == [257]


@pytest.mark.parametrize("library", ["5.0"], indirect=True)
def test_the_documented_limit_of_allgather_in_place(library):
    """Ranks that pass different send counts, all of which MPI ignores, find different rules."""
    call = Call("allgather", 4, 5, 0, "plain", style="in_place_any_count")
    assert not library.failures([(call, None)])
    assert library.failures([(call, Config({"algorithm": "ring"}))], hang_s=1)
