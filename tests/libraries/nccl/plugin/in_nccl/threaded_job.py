"""As JAX does it: one process drives four GPUs from threads, in one wide group and two pairs."""

import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.nccl_host import library


def run_rank(rank):
    whole = library.Communicator(ids[2], rank, 4, rank)
    pair = library.Communicator(ids[rank // 2], rank % 2, 2, rank)
    for _ in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
        whole.call("allreduce", 4096)
        pair.call("allgather", 2**20)


signal.alarm(50)
ids = [library.unique_id() for _ in range(3)]
list(ThreadPoolExecutor(4).map(run_rank, range(4)))
os._exit(0)  # As if killed: nothing is destroyed or flushed.
