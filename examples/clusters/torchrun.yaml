# yaml-language-server: $schema=../../schemas/cluster.schema.json
#
# NCCL with no scheduler and no MPI: one torchrun on each host. They must all see the run folder.

launcher: torchrun

# The ranks meet on the first.
hosts: [gpu01, gpu02]
ranks_per_node: 8

# What runs a command on another host. It must ask for no password.
remote_shell: ssh -o BatchMode=yes

# The Python of your training job.
python: /opt/venvs/train/bin/python

env:
  NCCL_SOCKET_IFNAME: eth0
