# MPICH's algorithms, under the names that MPIR_CVAR_<COLLECTIVE>_INTRA_ALGORITHM takes.
# A fanout is the algorithm's radix k, and 0 is MPICH's default of 2.
# schemas/search-space.schema.json has the keys. To search another space, copy this for --space.
# Some of these get rules only with an --assume-... option: see docs/method.md.
library: mpich

knobs:
  # Thousands of tiny segments never win, and take very long to lose.
  segment_bytes: {type: size, most_segments: 1024}
  # A fan-out that reaches every rank at once is the linear algorithm.
  fanout: {type: count, most: 32, fewer_than_peers: true}

per_call:
  allreduce:
    - algorithm: recursive_doubling
    - algorithm: reduce_scatter_allgather
      needs: {element_per_rank: true}
    - algorithm: ring
      needs: {element_per_rank: true}
    - algorithm: recexch
      fanout: [0, 4, 8]
    - algorithm: k_reduce_scatter_allgather
      fanout: [0, 4]
      needs: {element_per_rank: true}
    - algorithm: tree
      segment_bytes: [0, 128KiB]
      fanout: [0, 4]

  allgather:
    - algorithm: brucks
    - algorithm: k_brucks
      fanout: [0, 4]
    - algorithm: recursive_doubling
      needs: {ranks: power_of_two}
    - algorithm: ring
    - algorithm: recexch_doubling
      fanout: [0, 4]
    - algorithm: recexch_halving
      fanout: [0, 4]

  # Left out because they break correct programs: noncommutative, and reduce_scatter's pairwise.
  reduce_scatter:
    - algorithm: recursive_doubling
    - algorithm: recursive_halving

  reduce_scatter_block:
    - algorithm: pairwise
    - algorithm: recursive_doubling
    - algorithm: recursive_halving

  broadcast:
    - algorithm: binomial
    - algorithm: scatter_recursive_doubling_allgather
      needs: {ranks: power_of_two, element_per_rank: true}
    - algorithm: scatter_ring_allgather
      needs: {element_per_rank: true}
    - algorithm: tree
      fanout: [0, 4, 8]
      needs: {min_ranks: 3}

  reduce:
    - algorithm: binomial
    - algorithm: reduce_scatter_gather
      needs: {element_per_rank: true}

  alltoall:
    - algorithm: brucks
    - algorithm: k_brucks
      fanout: [0, 4]
    - algorithm: pairwise
    - algorithm: scattered

# A variable that the installed MPICH lacks is skipped, and so is a value that is in force already.
launch:
  # The largest message that goes through shared memory in one piece, and at once.
  - name: MPIR_CVAR_CH4_SHM_POSIX_IQUEUE_CELL_SIZE
    values: [16384, 65536]
    also: {65536: {MPIR_CVAR_CH4_PACK_BUFFER_SIZE: 65536}}  # MPICH aborts on a smaller one.
    when: [ch4, shared_node]
  - name: MPIR_CVAR_CH4_MVP_SHM_POSIX_CELL_SIZE
    values: [65536]
    also: {65536: {MPIR_CVAR_CH4_PACK_BUFFER_SIZE: 65536}}
    when: [ch4, shared_node]
  # From this size a rank copies straight from its peer's memory.
  - name: MPIR_CVAR_CH4_IPC_CMA_P2P_THRESHOLD
    values: [2147483647, 131072]
    when: [ch4, shared_node, cma]
  - name: MPIR_CVAR_CH4_IPC_XPMEM_P2P_THRESHOLD
    values: [4096, 131072]
    when: [ch4, shared_node, xpmem]
  - name: MPIR_CVAR_BCAST_INTRANODE_BUFFER_TOTAL_SIZE
    values: [262144]
    when: [ch4, shared_node]
  # The eager limits between nodes.
  - name: MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD
    values: [16384, 262144]
    when: [ch4, network, ofi]
  - name: UCX_RNDV_THRESH
    values: [16384, 262144]
    when: [ch4, network, ucx]
