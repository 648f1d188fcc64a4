"""Train a small transformer on random data with DDP or FSDP, and print its step time.

Start it with torchrun. It uses NCCL where there is a GPU, and gloo on the CPU elsewhere.
Nothing here knows about autotune: a profile arrives through the environment.
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn

WARM_UP_STEPS = 2


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number of 1 or more')
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=("ddp", "fsdp"), default="ddp")
    parser.add_argument("--steps", type=positive, default=20, help="timed steps (default: 20)")
    parser.add_argument("--layers", type=positive, default=3, help="default: 3")
    parser.add_argument("--heads", type=positive, default=4, help="of 64 features (default: 4)")
    parser.add_argument("--share-gpu", action="store_true", help="put every rank on GPU 0")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun, as in: torchrun --nproc-per-node 2 train.py")
    gpus = torch.cuda.device_count()
    if 0 < gpus <= int(os.environ["LOCAL_RANK"]) and not options.share_gpu:
        parser.error("there are more ranks than GPUs. Start fewer, or pass --share-gpu.")
    return options


def join_job(share_gpu: bool) -> torch.device:
    if share_gpu:
        # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"loopback-{os.environ['RANK']}"
        os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", 0 if share_gpu else int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def build_model(options: argparse.Namespace, device: torch.device) -> nn.Module:
    torch.manual_seed(0)
    width = 64 * options.heads
    layers = [
        nn.TransformerEncoderLayer(width, options.heads, 4 * width, dropout=0, batch_first=True)
        for _ in range(options.layers)
    ]
    model = nn.Sequential(*layers).to(device)
    if options.mode == "ddp":
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=4)

    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard  # torch 2.6 or later

    mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)
    for module in (*layers, model):
        fully_shard(module, mesh=mesh)
    return model


def main() -> None:
    options = parse_options()
    device = join_job(options.share_gpu)
    model = build_model(options, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())
    batch = torch.randn(4, 64, 64 * options.heads, device=device)

    losses, times_ms = [], []
    for _ in range(WARM_UP_STEPS + options.steps):
        start = time.perf_counter()
        loss = nn.functional.mse_loss(model(batch), batch.flip(-1))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        dist.all_reduce(total)
        losses.append(total.item() / dist.get_world_size())  # This waits for the device.
        times_ms.append((time.perf_counter() - start) * 1e3)

    if dist.get_rank() == 0:
        where = f"{dist.get_backend()}{', loopback' if options.share_gpu else ''}"
        print(f"{options.mode} on {dist.get_world_size()} ranks ({where})")
        print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
        print(f"step time: {statistics.median(times_ms[WARM_UP_STEPS:]):.2f} ms")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
