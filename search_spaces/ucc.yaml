# The algorithms of UCC's ucp layer, under the names that `ucc_info -A` lists.
# schemas/search-space.schema.json has the keys. To search another space, copy this for --space.
library: ucc

per_call:
  allreduce:
    - algorithm: knomial
    - algorithm: sra_knomial
    - algorithm: dbt
    - algorithm: ring
      needs: {element_per_rank: true}

  allgather:
    - algorithm: knomial
    - algorithm: ring
    - algorithm: neighbor
      needs: {ranks: even}
    - algorithm: bruck
    - algorithm: sparbit
    - algorithm: linear
    - algorithm: batched
      needs: {min_ranks: 3}

  reduce_scatter_block:
    - algorithm: ring
    - algorithm: knomial

  broadcast:
    - algorithm: knomial
    - algorithm: sag_knomial
    - algorithm: dbt

  reduce:
    - algorithm: knomial
    - algorithm: dbt
    - algorithm: srg

  alltoall:
    - algorithm: pairwise
    - algorithm: bruck
