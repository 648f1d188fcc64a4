"""Print each rank's host, and the sizes that failed as they do under a rule for algorithm 99."""

import json
import socket
import sys

from mpi4py import MPI

world, failed = MPI.COMM_WORLD, []
for size in (1024, 65536):
    try:
        if sys.argv[1:] == ["allgather"]:
            world.Allgather(
                bytearray(size // world.size), bytearray(size // world.size * world.size)
            )
        else:
            world.Alltoall(bytearray(size), bytearray(size))
    except MPI.Exception as error:
        failed += [size] * (error.Get_error_class() == MPI.ERR_ARG)
answers = world.gather([socket.gethostname(), failed])
if world.rank == 0:
    print(json.dumps(answers))
