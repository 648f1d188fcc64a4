"""Data-parallel training of a small two-layer network, with numpy and mpi4py.

Each rank learns from its own random batches, and the ranks sum their gradients in every step.
It knows nothing of autotune. Run it with: mpiexec -n 2 python train.py
"""

import argparse
import os
import statistics
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # One core for each rank.

import numpy as np
from mpi4py import MPI

WIDTH, LEARNING_RATE = 1024, 1e-3


def gradients(first, second, inputs, targets):
    hidden = np.maximum(inputs @ first, 0)
    errors = (hidden @ second - targets) / len(inputs)
    loss = len(inputs) * np.square(errors).sum()
    return loss, inputs.T @ (errors @ second.T * (hidden > 0)), hidden.T @ errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    world = MPI.COMM_WORLD
    layers = np.random.default_rng(0).normal(0, WIDTH**-0.5, (2, WIDTH, WIDTH)).astype(np.float32)
    rng, summed = np.random.default_rng([1, world.rank]), np.empty_like(layers)
    total_loss, step_times_s = np.zeros(1, np.float32), []
    for _ in range(options.steps):
        started = time.perf_counter()
        inputs = rng.standard_normal((options.batch, WIDTH), np.float32)
        loss, *own = gradients(*layers, inputs, np.tanh(inputs))
        for gradient, total in zip(own, summed, strict=True):
            world.Allreduce(gradient, total)
        layers -= LEARNING_RATE / world.size * summed
        world.Allreduce(np.array([loss], np.float32), total_loss)
        step_times_s.append(time.perf_counter() - started)
    if world.rank == 0:
        print(f"loss: {total_loss[0] / world.size:.2f}")
        print(f"step time: {1e3 * statistics.median(step_times_s):.1f} ms")


if __name__ == "__main__":
    main()
