"""Print which of the calls [collective, ranks, bytes] fail with MPI_ERR_ARG."""

import ctypes
import json
import sys

from mpi4py import MPI

LIBRARY = ctypes.CDLL(MPI.__file__)


def call(comm, collective, size):
    def buffer(length):
        return [bytearray(length), MPI.UNSIGNED_CHAR]

    block = size // comm.size
    if collective == "broadcast":
        comm.Bcast(buffer(size))
    elif collective == "reduce_scatter":
        comm.Reduce_scatter(buffer(size), buffer(block), [block] * comm.size)
    elif collective == "scatter":  # mpi4py gives only the root the send count.
        kind, handle = ctypes.c_void_p(MPI.UNSIGNED_CHAR.handle), ctypes.c_void_p(comm.handle)
        send, receive = ctypes.create_string_buffer(size), ctypes.create_string_buffer(block)
        if code := LIBRARY.MPI_Scatter(send, block, kind, receive, block, kind, 0, handle):
            raise MPI.Exception(code)
    else:
        send = block if collective in ("allgather", "gather") else size
        receive = block if collective == "reduce_scatter_block" else size
        getattr(comm, collective.capitalize())(buffer(send), buffer(receive))


world = MPI.COMM_WORLD
groups = {n: world.Split(0 if world.rank < n else MPI.UNDEFINED) for n in range(2, world.size)}
groups[world.size] = world
failed = []
for collective, ranks, size in json.loads(sys.argv[1]):
    if world.rank < ranks:
        try:
            call(groups[ranks], collective, size)
        except MPI.Exception as error:
            if error.Get_error_class() != MPI.ERR_ARG:
                world.Abort(1)
            failed.append([collective, ranks, size])
if world.rank == 0:
    print(json.dumps(failed))
