"""The `--json` keys of the first release that take ranks. tests/release has the others."""

import json

from tests.release.surface import json_keys, released
from tests.support.mpi import open_mpi


def printed_keys(folder):
    cluster = folder / "cluster.json"
    cluster.write_text(json.dumps(open_mpi().cluster()))
    what = ["allreduce", "--algorithm", "ring", "--ranks", 2, "--sizes", "4KiB"]
    return json_keys("phases", *what, "--cluster", cluster, "--no-report", "--out", folder / "run")


def test_phases_keeps_its_json_keys(tmp_path):
    assert set(released("json_keys")["phases"]) - printed_keys(tmp_path) == set()
