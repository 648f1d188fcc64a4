"""Print each rank's host, and whether alltoall failed as it does under a rule for algorithm 99."""

import json
import socket

from mpi4py import MPI

world, failed = MPI.COMM_WORLD, []
for size in (1024, 65536):
    try:
        world.Alltoall(bytearray(size), bytearray(size))
    except MPI.Exception as error:
        failed += [size] * (error.Get_error_class() == MPI.ERR_ARG)
answers = world.gather([socket.gethostname(), failed])
if world.rank == 0:
    print(json.dumps(answers))
