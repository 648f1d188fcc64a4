# Open MPI's coll/tuned algorithms, under the names that ompi_info gives.
# schemas/search-space.schema.json has the keys. To search another space, copy this for --space.
# Some of these get rules only with an --assume-... option: see docs/method.md.
library: openmpi

knobs:
  # Thousands of tiny segments never win, and take very long to lose.
  segment_bytes: {type: size, most_segments: 1024}
  # A fan-out that reaches every rank at once is the linear algorithm.
  fanout: {type: count, most: 32, fewer_than_peers: true}

per_call:
  allreduce:
    - algorithm: basic_linear
    - algorithm: nonoverlapping
    - algorithm: recursive_doubling
    - algorithm: ring
      needs: {element_per_rank: true}
      hazards: [non_commutative]
    - algorithm: segmented_ring
      segment_bytes: [64KiB, 1MiB]
      segment_per_rank: true
      hazards: [non_commutative]
    - algorithm: rabenseifner
      needs: {element_per_rank: true}

  allgather:
    - algorithm: linear
    - algorithm: bruck
    - algorithm: recursive_doubling
      needs: {ranks: power_of_two}
    - algorithm: ring
    - algorithm: neighbor
      needs: {ranks: even}
    - algorithm: two_proc
      needs: {max_ranks: 2}
    - algorithm: sparbit
      since: "5.0"

  reduce_scatter:
    - algorithm: non-overlapping
    - algorithm: recursive_halving
      hazards: [non_commutative]
    - algorithm: ring
      hazards: [non_commutative]
    - algorithm: butterfly

  reduce_scatter_block:
    - algorithm: basic_linear
    - algorithm: recursive_doubling
    - algorithm: recursive_halving
    - algorithm: butterfly

  broadcast:
    - algorithm: basic_linear
    - algorithm: chain
      segment_bytes: [0, 128KiB]
      fanout: [2, 4]
    - algorithm: pipeline
      segment_bytes: [0, 16KiB, 128KiB, 1MiB]
    - algorithm: split_binary_tree
      segment_bytes: [0, 128KiB]
      segment_per_rank: true
      needs: {min_ranks: 3, element_per_rank: true}
    - algorithm: binary_tree
      segment_bytes: [0, 16KiB, 128KiB]
      needs: {min_ranks: 3}
    - algorithm: binomial
      segment_bytes: [0, 128KiB]
      needs: {min_ranks: 3}
    - algorithm: knomial
      needs: {min_ranks: 3}
    - algorithm: scatter_allgather
      needs: {element_per_rank: true}
    - algorithm: scatter_allgather_ring
      needs: {element_per_rank: true}

  reduce:
    - algorithm: linear
    - algorithm: chain
      segment_bytes: [0, 128KiB]
      fanout: [2, 4]
      hazards: [non_commutative]
    - algorithm: pipeline
      segment_bytes: [0, 16KiB, 128KiB]
      hazards: [non_commutative]
    - algorithm: binary
      segment_bytes: [0, 128KiB]
      needs: {min_ranks: 3}
      hazards: [non_commutative]
    - algorithm: binomial
      segment_bytes: [0, 128KiB]
      hazards: [non_commutative]
    - algorithm: in-order_binary
      segment_bytes: [0, 128KiB]
    - algorithm: rabenseifner
      needs: {element_per_rank: true}

  alltoall:
    - algorithm: linear
    - algorithm: pairwise
    - algorithm: modified_bruck
    - algorithm: linear_sync
    - algorithm: two_proc
      needs: {max_ranks: 2}

  gather:
    - algorithm: basic_linear
    - algorithm: binomial
    - algorithm: linear_sync
      segment_bytes: [0, 1KiB, 32KiB]
      segment_per_rank: true

  scatter:
    - algorithm: basic_linear
    - algorithm: binomial
    - algorithm: linear_nb

# Each knob may also stay unset. Its last value is tried first. A value is skipped if it is in force
# already, if the build lacks it, or if it would change nothing for the run's collectives.
launch:
  - name: UCX_MAX_RNDV_RAILS
    values: [1, 3, 4]
    when: [ucx, network, several_nics]
  - name: UCX_MAX_EAGER_RAILS
    values: [2, 4]
    when: [ucx, network, several_nics]
  - name: UCX_RNDV_THRESH
    values: [8192, 32768, 262144]
    when: [ucx]

  # Components that take collectives away from coll/tuned, and so from the rules.
  - name: OMPI_MCA_coll_hcoll_enable
    values: [1, 0]
    also: {1: {OMPI_MCA_coll_hcoll_priority: 90}}
    unlocks_rules: true
  - name: OMPI_MCA_coll_ucc_enable
    values: [1, 0]
    also: {1: {OMPI_MCA_coll_ucc_priority: 100}}
    unlocks_rules: true
  - name: OMPI_MCA_coll_han_priority
    values: [100, -1]
    when: [network]
    unlocks_rules: true

  # Shared memory under the ob1 PML. Before 5.0 the sm transport is called vader.
  - name: OMPI_MCA_btl_sm_eager_limit
    values: [8192, 32768]
    when: [shared_memory]
    since: "5.0"
  - name: OMPI_MCA_btl_vader_eager_limit
    values: [8192, 32768]
    when: [shared_memory, vader]
  - name: OMPI_MCA_coll_sm_priority
    values: [100, -1]
    unlocks_rules: true
  - name: OMPI_MCA_coll_xhc_priority
    values: [100, -1]
    since: "6.0"
    unlocks_rules: true
  - name: OMPI_MCA_pml
    values: [ob1, cm, ucx]
    # Unasked, UCX runs only where it finds an RDMA device.
    also: {ucx: {OMPI_MCA_pml_ucx_tls: any, OMPI_MCA_pml_ucx_devices: any}}
  - name: OMPI_MCA_btl_sm_fbox_size
    values: [16384, 65536]
    when: [shared_memory]
    since: "5.0"
  - name: OMPI_MCA_btl_vader_fbox_size
    values: [16384, 65536]
    when: [shared_memory, vader]
  - name: OMPI_MCA_smsc
    values: [cma, "^cma,knem,xpmem"]
    when: [shared_memory]
    since: "5.0"
  - name: OMPI_MCA_btl_vader_single_copy_mechanism
    values: [cma, none]
    when: [shared_memory, vader]

  # The messages that a rank of a linear_sync alltoall has in flight. Unset, there is no limit.
  - name: OMPI_MCA_coll_tuned_alltoall_algorithm_max_requests
    values: [32, 8]
    when: [wide_alltoall]

  # libfabric on EFA: where its protocols change, and whether a node's ranks use shared memory.
  - name: FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE
    values: [16384, 262144]
    when: [efa, network]
  - name: FI_EFA_INTER_MIN_READ_MESSAGE_SIZE
    values: [4194304, 131072]
    when: [efa, network]
  - name: FI_EFA_ENABLE_SHM_TRANSFER
    values: [0]
    when: [efa, shared_node]
