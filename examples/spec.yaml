# yaml-language-server: $schema=../schemas/spec.schema.json
#
# What to tune. It says nothing of how to launch, so it travels between sites:
#   autotune tune examples/spec.yaml --cluster examples/clusters/slurm-pyxis.yaml
# Every key is optional, and an option of the same name takes precedence.

backend: nccl
collectives: [allreduce, allgather, reduce_scatter]

# Whole-buffer sizes, as in nccl-tests. A range steps by a factor of 4, or by a third field.
sizes: 4KiB:256MiB

# Rules hold only at the scales that were tuned, so name those that your jobs use.
# The cluster file says how many ranks fill a node.
nodes: [1, 2]

# The most time to take, confirmation included.
budget: 30m

# The least gain that is worth a rule.
margin: 3%

# NCCL: tune with the element type of your gradients, and leave most SMs to compute.
dtype: bfloat16
max_channels: 16

# Search only these knobs. One that the library lacks is skipped with a note.
# knobs: [algorithm, protocol, NCCL_BUFFSIZE]

# Another algorithm adds in another order. This keeps floating-point sums as they are.
# keep_reductions: true

# How much raw data to store: full, statistics, minimal, summary or none.
keep: minimal
