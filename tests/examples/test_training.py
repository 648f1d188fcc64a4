"""The training example under `autotune run` and real torchrun, on gloo over loopback."""

import importlib.util
import json
import re
import socket

import pytest

from autotune.libraries.nccl import rules as nccl
from tests.profile.samples import write
from tests.support.cli import BIN, ROOT, autotune
from tests.support.deploying import nccl_document

pytestmark = pytest.mark.live
# One launch trains in both modes, since importing torch is most of the time.
BOTH_MODES = """
import json, os, runpy, sys
import torch.distributed as dist

script, folder = sys.argv[1:]
join, leave = dist.init_process_group, dist.destroy_process_group
dist.init_process_group = lambda backend: dist.is_initialized() or join(backend)
dist.destroy_process_group = lambda: None
for mode in ("ddp", "fsdp"):
    sys.argv = [script, "--mode", mode, "--steps=2", "--heads=1", "--layers=2", "--share-gpu"]
    runpy.run_path(script, run_name="__main__")
leave()
with open(f"{folder}/rank{os.environ['RANK']}.json", "w") as file:
    json.dump({k: v for k, v in os.environ.items() if k.startswith("NCCL_")}, file)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("no torch")
    folder = tmp_path_factory.mktemp("training")
    (folder / "both.py").write_text(BOTH_MODES)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    result = autotune(
        *("run", write(folder, nccl_document()), "--", BIN / "torchrun", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", f"--master-port={port}", folder / "both.py"),
        *(ROOT / "examples" / "training" / "train.py", folder),
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert result.returncode == 0, result.stderr
    return result.stdout, [json.loads((folder / f"rank{r}.json").read_text()) for r in (0, 1)]


def test_both_modes_learn_the_same_and_print_their_step_time(job):
    pattern = r"(\w+) on 2 ranks \(gloo, loopback\)\nloss: (\S+) -> (\S+)\nstep time: [\d.]+ ms"
    ddp, fsdp = re.findall(pattern, job[0])
    assert (ddp[0], fsdp[0]) == ("ddp", "fsdp") and float(ddp[2]) < float(ddp[1])
    assert float(fsdp[2]) == pytest.approx(float(ddp[2]), abs=1e-3)


def test_every_rank_gets_the_profile_and_a_host_id_of_its_own(job):
    first, second = job[1]
    assert {name for name in first if first[name] != second[name]} == {"NCCL_HOSTID"}
    assert first["NCCL_BUFFSIZE"] == "8388608" and first["NCCL_SOCKET_IFNAME"] == "lo"
    assert first[nccl.TUNER_VARIABLE].endswith(nccl.PLUGIN_FILE)
