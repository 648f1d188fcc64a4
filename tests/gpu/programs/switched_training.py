"""Training jobs for `compare --in-job` on mocked GPUs, with ranks delayed at random: MODE STEPS"""

import os
import random
import socket
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch import nn

from tests.support.nccl_host import torch_rank

MODE, STEPS = sys.argv[1], int(sys.argv[2])
delays = random.Random()


def delay(*_):
    if delays.random() < 0.03:
        time.sleep(delays.uniform(0, 0.02))


def sharded(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    return fully_shard(parallel.parallelize_module(model, mesh["tensor"], plan), mesh=mesh["data"])


def train_sharded(model, batch):
    model = sharded(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
    for _ in range(STEPS):
        delay()
        loss = model(batch).square().mean()
        delay()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def train_replicated(model, batch):
    """It accumulates gradients, steps as ZeRO-3 does, and turns unsteady once it is switched."""
    model = nn.parallel.DistributedDataParallel(model)
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, lr=0.01)
    late = dist.new_group()
    for step in range(STEPS):
        with model.no_sync():
            model(batch).square().mean().backward()
        delay()
        model(batch).square().mean().backward()
        delay()
        if not (step > 100 and step % 97 == dist.get_rank()):  # As an overflow on one rank.
            for group in (parameters[:2], parameters[2:]):
                optimizer.param_groups[0]["params"] = group
                optimizer.step()
        model.zero_grad()
        if step % 50 == 49:
            dist.all_reduce(torch.ones(1))
        if step > 200:
            dist.all_reduce(torch.ones(2), group=late)


def train_unsafely(model, batch):
    """One rank updates before a call and one after it, and a thread makes calls of its own."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    group = dist.new_group()

    def evaluate(batches):
        for _ in range(batches):
            dist.all_reduce(torch.ones(2), group=group)

    for step in range(STEPS):
        thread = threading.Thread(target=evaluate, args=[1 + step % 3])
        thread.start()
        model(batch).square().mean().backward()
        thread.join()
        if dist.get_rank() == 0:
            optimizer.step()
        work = dist.all_reduce(torch.ones(64), async_op=True)
        if dist.get_rank() == 1:
            optimizer.step()
    work.wait()


def charge_by_choice():
    """Replace the clock: a large call takes 10 ms, or 9 if NCCL gives it a single SM."""
    now_s, call = [0.0], torch_rank.library.Communicator.call

    def charged(communicator, collective, size, average):
        is_narrow = call(communicator, collective, size, average) == 1
        now_s[0] += (0.009 if is_narrow else 0.010) * (size > 1024)

    torch_rank.library.Communicator.call = charged
    time.perf_counter = lambda: now_s[0]


def run_rank(rank, ranks, train, store):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    delays.seed(rank)
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    torch.manual_seed(0)
    train(nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128)), torch.randn(64, 128))
    print("trained", flush=True)
    dist.barrier()


def main():
    """The ranks are forked, since most of a start goes on imports."""
    train, ranks = {
        "ddp": (train_replicated, 2),
        "fsdp+tp": (train_sharded, 4),
        "unsafe": (train_unsafely, 2),
    }[MODE]
    torch.set_num_threads(1)
    torch.optim.SGD([torch.ones(1)])  # It imports the compiler.
    torch_rank.install()
    charge_by_choice()
    with socket.create_server(("127.0.0.1", 0)) as free:
        store = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    torch.multiprocessing.start_processes(
        run_rank, (ranks, train, store), ranks, start_method="fork"
    )


main()
