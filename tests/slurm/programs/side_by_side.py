"""Start three jobs at once, and print their ranks' hosts. None ends before all are up."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autotune.core.cell import Scale
from autotune.launchers.base import Job
from autotune.launchers.cluster import Cluster
from autotune.launchers.process import LaunchProcess
from autotune.launchers.registry import launcher_for

RANK = """
import os, pathlib, socket, sys, time
from mpi4py import MPI
hosts = MPI.COMM_WORLD.allgather(socket.gethostname())
pathlib.Path(sys.argv[1], hosts[0]).touch()
while len(os.listdir(sys.argv[1])) < 3:
    time.sleep(0.05)
if MPI.COMM_WORLD.rank == 0:
    os.write(1, f"hosts {' '.join(hosts)}\\n".encode())
"""
library, cluster, folder = sys.argv[1:]
launcher = launcher_for(Cluster(**json.loads(cluster)))
Path(folder).mkdir()


def launch(first_node, nodes):
    scale, arguments = Scale(nodes=nodes, ranks=nodes), ["-c", RANK, folder]
    job = Job(library=library, scale=scale, arguments=arguments, first_node=first_node)
    said = []
    with LaunchProcess(launcher.command(job), launcher.environment(job)) as process:
        while (lines := process.read_lines(1)) is not None:
            said += lines
            print(*lines, sep="\n", file=sys.stderr)
    return [host for line in said if line.startswith("hosts ") for host in line.split()[1:]]


with ThreadPoolExecutor(3) as pool:
    print(json.dumps(list(pool.map(launch, (1, 2, 3), (1, 1, 2)))))
