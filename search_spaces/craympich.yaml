# Cray MPICH 8, for --backend mpi. NOT RUN: no Cray was at hand. The names and defaults are those
# that MPICH_ENV_DISPLAY=1 printed in public logs, and the values lie on both sides of a default.
# schemas/search-space.schema.json has the keys. To search another space, copy this for --space.
library: mpi

launch:
  - {name: MPICH_ALLREDUCE_NO_SMP, collective: allreduce, values: [1], when: shared_node}
  - name: MPICH_ALLREDUCE_MAX_SMP_SIZE  # 262144
    collective: allreduce
    values: [4194304, 16384]
    when: shared_node
  - {name: MPICH_ALLREDUCE_BLK_SIZE, collective: allreduce, values: [8388608, 131072]}  # 716800

  - name: MPICH_ALLGATHER_VSHORT_MSG  # 8192 to 16384
    collective: allgather
    values: [65536, 1024]

  - name: MPICH_REDUCE_SCATTER_COMMUTATIVE_LONG_MSG_SIZE  # 524288
    collective: reduce_scatter
    values: [8388608, 65536]

  - {name: MPICH_BCAST_ONLY_TREE, collective: broadcast, values: [0]}
  - {name: MPICH_BCAST_INTERNODE_RADIX, collective: broadcast, values: [2, 8], when: network}  # 4
  - name: MPICH_BCAST_INTRANODE_RADIX  # 4
    collective: broadcast
    values: [2, 8]
    when: shared_node

  - {name: MPICH_REDUCE_NO_SMP, collective: reduce, values: [1], when: shared_node}

  - {name: MPICH_ALLTOALL_SHORT_MSG, collective: alltoall, values: [4096, 32]}  # 64 to 512
  - {name: MPICH_ALLTOALL_SYNC_FREQ, collective: alltoall, values: [64, 4], when: network}  # 1 to 24
  - {name: MPICH_ALLTOALL_BLK_SIZE, collective: alltoall, values: [131072], when: network}  # 16384
