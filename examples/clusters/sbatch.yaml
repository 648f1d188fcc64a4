# yaml-language-server: $schema=../../schemas/cluster.schema.json
#
# Submit from a login node, and follow the job with: autotune status DIR

launcher: sbatch
name: cpu-pool
account: my-project
partition: compute
qos: normal
ranks_per_node: 64

# Without this, the job asks for the budget and a margin.
time_limit: 2h

# Neighbours on a node would be measured too.
sbatch_args: [--exclusive]

# Shell lines that set up the environment of your real jobs.
modules:
  - module purge
  - module load gcc openmpi

# It needs numpy and mpi4py, and not autotune.
python: /apps/venvs/mpi/bin/python
