# Intel MPI's presets, for --backend mpi. `impi_info -v NAME` gives the highest of each.
# A preset holds for every size: version 2021 ignores the ranges that its manual describes.
# Those that are missing broke a legal call which works without them, in 2021.19 on one AMD node:
#   allreduce 3, 4, 7, 15, 16   MPI_MAXLOC on MPI_DOUBLE_INT
#   reduce 8 to 12              the same, and a datatype with gaps
#   reduce_scatter 4, 5         an empty call hung, and 5 also failed a datatype with gaps
#   reduce_scatter_block 2      a non-commutative operation
#   allgather 5, gather 4       send and receive types that differ
# schemas/search-space.schema.json has the keys. To search another space, copy this for --space.
library: mpi

launch:
  - name: I_MPI_ADJUST_ALLREDUCE
    collective: allreduce
    values: [1, 2, 5, 6, 8, 9, 10, 11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23, 24,
             25, 26, 27, 28, 29, 30, 31, 32]
  - name: I_MPI_ADJUST_ALLGATHER
    collective: allgather
    values: [1, 2, 3, 4, 6]
  - name: I_MPI_ADJUST_REDUCE_SCATTER
    collective: reduce_scatter
    values: [1, 2, 3, 6]
  - name: I_MPI_ADJUST_REDUCE_SCATTER_BLOCK
    collective: reduce_scatter_block
    values: [1, 3, 4]
  - name: I_MPI_ADJUST_BCAST
    collective: broadcast
    values: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22]
  - name: I_MPI_ADJUST_REDUCE
    collective: reduce
    values: [1, 2, 3, 4, 5, 6, 7, 13, 14, 15, 16, 17, 18, 19]
  - name: I_MPI_ADJUST_ALLTOALL
    collective: alltoall
    values: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18]
  - name: I_MPI_ADJUST_GATHER
    collective: gather
    values: [1, 2, 3, 5]
  - name: I_MPI_ADJUST_SCATTER
    collective: scatter
    values: [1, 2, 3, 4, 5]
