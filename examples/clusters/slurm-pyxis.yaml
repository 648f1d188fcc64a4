# yaml-language-server: $schema=../../schemas/cluster.schema.json
#
# Slurm, with the ranks inside your training image, so that its NCCL is the one that is tuned.

# srun inside an allocation, and sbatch outside one.
launcher: slurm
name: h100-pool
account: my-project
partition: gpu

# One rank runs on each.
gpus_per_node: 8

container:
  runtime: pyxis  # or apptainer
  image: /images/train.sqsh
  # The tuner's own files are always mounted. The image needs numpy and torch, and not autotune.
  mounts: [/opt/site/nccl-plugins:/opt/site/nccl-plugins:ro]

# The site's settings. They are part of the default that every rule must beat.
env:
  NCCL_SOCKET_IFNAME: eth0
  NCCL_IB_HCA: mlx5

# Knobs that must not be searched here.
locked: [NCCL_IB_QPS_PER_CONNECTION]
