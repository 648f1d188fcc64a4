# MPICH's algorithms, under the names that MPIR_CVAR_<COLLECTIVE>_INTRA_ALGORITHM takes.
# A fanout is the algorithm's radix k, and 0 is MPICH's default of 2.
# The keys are described in docs/formats.md. To search another space, copy this and pass --space.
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
