# The emulated nodes of local_cluster.sh. ../clusters/ has files for real sites.
launcher: slurm   # srun inside an allocation, sbatch outside one
name: local-slurm
partition: lab
ranks_per_node: 2
loopback: true    # All nodes are one machine, so results say nothing of a network.
env:
  OMPI_MCA_mpi_yield_when_idle: 1   # The ranks may outnumber the cores.
