"""A start-up, then steps that give every kind of buffer argument. Rank 1 may fail in one."""

import array
import pickle
import sys
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
assert isinstance(world, MPI.Intracomm) and pickle.loads(pickle.dumps(world)) == world
rank, ranks = world.rank, world.size
alone = world.Split(rank)
ring = world.Dup().Create_cart([ranks])
assert not world.Split(MPI.UNDEFINED)
for size in range(1, 200):
    world.Bcast(bytearray(size))

block, whole = np.ones(10), np.ones(10 * ranks)
for step in range(8):
    if sys.argv[1:] == [str(step)] and rank == 1:
        time.sleep(1.5)
        world.Abort(7)
    time.sleep(0.01)
    total = np.ones(1000, "f")
    world.Allreduce(MPI.IN_PLACE, total)
    assert total[0] == ranks
    alone.Allreduce(sendbuf=[block, 3, MPI.DOUBLE], recvbuf=[whole, 3, MPI.DOUBLE])
    ring.Bcast(array.array("i", range(5)), root=0)
    world.Allgather(MPI.IN_PLACE, whole)
    world.Alltoall([whole, 2], [whole.copy(), 2])
    world.Gather(block, whole if rank == 0 else None)
    world.Scatter(whole if rank == 0 else None, MPI.IN_PLACE if rank == 0 else block)
    world.Reduce_scatter_block(whole, block)
    world.Reduce([np.ones(3, "u2"), "H"], np.ones(3, "u2"))
world.Allgatherv(np.ones(50), [np.ones(50 * ranks), [50] * ranks])
if rank == 0:
    print("finished")
