"""Other people's logs, against numbers that a much simpler reading of them gives."""

import csv
import re
from decimal import Decimal

import pytest

from autotune.core.bandwidth import bus_gbs
from autotune.importers.model import Hints
from autotune.importers.registry import read_file
from tests.support.cli import invoke

FIVE = ["allreduce", "allgather", "reduce_scatter", "alltoall", "sendrecv"]
LOGS = {
    "10nodes-five-collectives.log": (FIVE, 10, 80, 50),
    "abci-2021-error-column.txt": (["allreduce"], 2, 16, 24),
    "h100-pair-slow.log": (FIVE[3:], 2, 2, 20),
    "h100-pair-typical.log": (FIVE[3:], 2, 2, 20),
    "h100-rows-split-by-info.log": (["allreduce"], 1, 6, 6),
    "old-allgather-no-redop.log": (["allgather"], 1, 8, 29),
    "old-alltoall-blank-redop.log": (["alltoall"], 1, 8, 29),
    "old-broadcast-root-only.log": (["broadcast"], 1, 8, 32),
}
ROW = re.compile(
    r"(?m)^ +([1-9]\d*) +\d+ +(?:float|double) +[a-z]* *(?:-1|0)? +(\S+) +\d+\.\d+ +(\d+\.\d+) "
)


@pytest.mark.parametrize("name", LOGS)
def test_nccl_tests_rows_and_bus_bandwidth(public_data, name):
    path = public_data / "nccl-tests" / name
    collectives, nodes, ranks, count = LOGS[name]
    printed = ROW.findall(re.sub(r"38dcf168f605:\d+:.*\n", "", path.read_text()))
    runs = read_file(path, Hints())
    rows = [m for run in runs for m in run.measurements]
    assert [(r.collective, r.failure, r.notes) for r in runs] == [(c, "", []) for c in collectives]
    assert len(rows) == count
    for m, (size, time_us, busbw) in zip(rows, printed, strict=True):
        assert (m.cell.nodes, m.cell.ranks, m.cell.bytes) == (nodes, ranks, int(size))
        assert (m.time_us, m.status) == (float(time_us), "ok")
        half_digit = 0.5 * 10 ** Decimal(time_us).as_tuple().exponent
        slowest, fastest = (bus_gbs(m.cell, m.time_us + d) for d in (half_digit, -half_digit))
        assert slowest - 0.005 <= float(busbw) <= fastest + 0.005


def test_the_network_error_is_a_failed_run(public_data):
    (run,) = read_file(public_data / "nccl-tests" / "h100-pair-network-error.log", Hints())
    assert (run.hosts, run.measurements) == (("cnode2-005", "cnode2-016"), [])
    assert "network error" in run.failure


def test_osu_rows(public_data):
    paths = list((public_data / "osu").iterdir())
    assert paths
    for path in paths:
        printed = [line.split() for line in path.read_text().splitlines() if line[:1].isdigit()]
        (run,) = read_file(path, Hints(ranks=16, nodes=2))
        assert [(m.cell.bytes, m.time_us) for m in run.measurements] == [
            (int(size), float(mean)) for size, mean, *_ in printed
        ]


@pytest.mark.parametrize(
    "name", ["h100-nccl-algo", "leonardo-openmpi", "lumi-craympich", "fugaku-fujitsumpi"]
)
def test_landscapes_come_back(public_data, tmp_path, name):
    def rows(text):
        header, *body = csv.reader(text.splitlines())
        return header, sorted((*r[:7], *(float(v or 0) for v in r[7:])) for r in body)

    path = public_data / "landscapes" / f"{name}.csv"
    assert invoke("import", path, "--no-report", "--out", tmp_path / "run").returncode == 0
    exported = invoke("export", tmp_path / "run", "--format", "landscape").stdout
    assert rows(exported) == rows(path.read_text())
    assert invoke("show", tmp_path / "run").returncode == 0
