# yaml-language-server: $schema=../../schemas/cluster.schema.json
#
# No scheduler: mpiexec reaches the hosts over ssh. They must all see the run folder.

launcher: mpiexec

# Relative to this file. Only its host names are read.
hostfile: hosts.txt
ranks_per_node: 16

# The launcher must belong to the MPI that mpi4py loads. `autotune doctor` checks that.
mpiexec: /opt/openmpi/bin/mpiexec

# Bind ranks as your real jobs do.
launcher_args: --bind-to core

env:
  UCX_NET_DEVICES: mlx5_0:1,mlx5_1:1
