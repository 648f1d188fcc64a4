"""A correct gather or scatter, first with true counts and then with 0 where MPI ignores them."""

import ctypes
import signal
import sys

import numpy as np
from mpi4py import MPI

BLOCK = 100
collective, world = sys.argv[1], MPI.COMM_WORLD
function = getattr(ctypes.CDLL(MPI.__file__), f"MPI_{collective.capitalize()}")
kind, handle = ctypes.c_void_p(MPI.INT32_T.handle), ctypes.c_void_p(world.handle)
whole = np.arange(BLOCK * world.size, dtype=np.int32)
own = whole.reshape(world.size, BLOCK)[world.rank]


def is_right(ignored_count):
    is_root = world.rank == 0
    if collective == "scatter":
        received, expected = np.zeros_like(own), own
        send, count = whole.ctypes, BLOCK if is_root else ignored_count
    else:
        received, expected = np.where(whole < BLOCK, whole, 0), whole if is_root else None
        in_place = ctypes.c_void_p(int(MPI.IN_PLACE))
        send, count = (in_place, ignored_count) if is_root else (own.ctypes, BLOCK)
    status = function(send, count, kind, received.ctypes, BLOCK, kind, 0, handle)
    return status == 0 and (expected is None or np.array_equal(received, expected))


for name, ignored_count in (("true counts", BLOCK), ("ignored counts", 0)):
    if not is_right(ignored_count):
        print(f"{name}: broken", flush=True)
        world.Abort(1)
    world.Barrier()
    if world.rank == 0:
        print(f"{name}: right", flush=True)
    world.Barrier()
    signal.alarm(3)  # Ends a hang.
signal.alarm(0)
