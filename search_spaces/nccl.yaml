# NCCL's knobs. schemas/search-space.schema.json has the keys.
# Only the choices that NCCL itself offers for a communicator are ever tried, so listing LL128 or
# NVLS here cannot switch them on where NCCL has them off.
library: nccl

knobs:
  protocol: {type: name, with_algorithm: true}
  # NCCL spreads a small message over fewer channels than it is allowed. A count is more than a
  # cap, though: it can also spread a small call over more than NCCL would take. 0 is NCCL's own.
  channels: {type: count, most: 64, bytes_each: 2048, only_where_listed: true}
  # A share of the chunk that NCCL would take. A small message fits into one chunk either way.
  chunk_percent: {type: count, most: 200, bytes_each: 32768, only_where_listed: true}

per_call:
  allreduce:
    - &ring
      algorithm: ring
      protocol: [ll, ll128, simple]
      channels: &channels [0, 1, 2, 4, 8, 16, 32]
    # A count above the communicator's own runs the same kernel, so these wait for the hardware.
    - &ring_between {<<: *ring, channels: [12, 24], when: own_gpus}
    - &ring_wide {<<: *ring, channels: [48, 64], when: [own_gpus, blackwell]}
    - {<<: *ring, algorithm: tree}
    - {<<: *ring_between, algorithm: tree}
    - {<<: *ring_wide, algorithm: tree}
    - &nvls {algorithm: nvls, protocol: simple}
    # Across nodes NVLS is CollNet's, for which NCCL does not hold a count to the communicator's.
    - &nvls_capped {<<: *nvls, channels: [4, 8, 12, 16], needs: {max_nodes: 1}}
    - &nvls_wide {<<: *nvls_capped, channels: [24, 32], when: blackwell}
    - {algorithm: nvls_tree, protocol: simple, channels: [0, 4, 8, 12, 16]}
    - {algorithm: nvls_tree, protocol: simple, channels: [24, 32], when: blackwell}
    - &collnet {algorithm: collnet_direct, protocol: simple}
    - {algorithm: collnet_chain, protocol: simple}
    # Only Tree/LL128 and PAT ever get less than a buffer's slot, so only their chunks can grow.
    - &ring_chunks {algorithm: ring, protocol: simple, chunk_percent: [25, 50], since: "2.30",
                    needs: {max_nodes: 1}}
    - {algorithm: tree, protocol: simple, chunk_percent: [25, 50], since: "2.30"}
    - {algorithm: tree, protocol: ll128, chunk_percent: [25, 50, 200], since: "2.30"}
  allgather:
    - *ring
    - *ring_between
    - *ring_wide
    # Before 2.31 NCCL offers it only with one rank on each node.
    - &pat {algorithm: pat, protocol: simple, channels: *channels, since: "2.23"}
    - &pat_between {<<: *pat, channels: [12, 24], when: own_gpus}
    - *nvls
    - *nvls_capped
    - *nvls_wide
    - *collnet
    - *ring_chunks
    - &pat_chunks {algorithm: pat, protocol: simple, chunk_percent: [25, 50, 200], since: "2.30",
                   needs: {max_ranks_per_node: 1}}
  # As allgather, but a ring's chunks are safe between nodes too.
  reduce_scatter: [*ring, *ring_between, *ring_wide, *pat, *pat_between, *nvls, *nvls_capped,
                   *nvls_wide, *collnet, &ring_chunks_anywhere {<<: *ring_chunks, needs: {}},
                   *pat_chunks]
  broadcast: &rooted
    - *ring
    - *ring_between
    - *ring_wide
    - *ring_chunks_anywhere
  reduce: *rooted

# NCCL reads plain integers: "4M" would be 4. Each knob may also stay unset.
# A short budget reaches only the first knobs, so they are in order of promise.
# These are left out on purpose:
#   NCCL_CHUNK_SIZE               A large value corrupts data.
#   NCCL_P2P_PER_CHANNEL_NET_BW   It only derives the count that NCCL_NCHANNELS_PER_NET_PEER sets.
#   NCCL_IB_ADAPTIVE_ROUTING      It must match how the fabric is set up.
#   NCCL_CTA_POLICY, and the copy engines' knobs
#                                 They act only on registered windows, and the worker has none.
launch:
  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
    values: [131072, 262144, 524288]
    # The chunk is the smaller of the two.
    also:
      131072: {NCCL_NVLS_CHUNKSIZE: 131072}
      262144: {NCCL_NVLS_CHUNKSIZE: 262144}
      524288: {NCCL_NVLS_CHUNKSIZE: 524288}
    since: "2.20"
    when: [ruled_calls, network, nvls_tree]
  - name: NCCL_BUFFSIZE
    values: [1048576, 2097152, 8388608, 16777216]
    when: [ruled_calls]
  - name: NCCL_MIN_CTAS
    values: [4, 8, 16, 32]
    since: "2.17"
    at_most: NCCL_MAX_CTAS
    when: [ruled_calls]
  - name: NCCL_MAX_CTAS
    values: [2, 4, 8, 16]
    since: "2.17"
    when: [ruled_calls]
  - name: NCCL_IB_QPS_PER_CONNECTION
    values: [2, 4, 8]
    since: "2.10"
    when: [infiniband]
  - name: NCCL_CROSS_NIC
    values: [0, 1]
    when: [network, several_nics]
  - name: NCCL_SOCKET_NTHREADS
    values: [2, 4]
    when: [sockets]
  - name: NCCL_NSOCKS_PERTHREAD
    values: [2, 4, 8]
    when: [sockets]
  - name: NCCL_NVLS_CHUNKSIZE
    values: [65536, 524288]
    since: "2.21"
    when: [ruled_calls, nvls]

  # No tuner is asked about alltoall or sendrecv, so these are all that there is for them.
  - name: NCCL_P2P_NET_CHUNKSIZE
    values: [65536, 1048576, 524288]
    also: {1048576: {NCCL_BUFFSIZE: 8388608}}
    since: "2.14"
    when: [point_to_point, network]
  - name: NCCL_NCHANNELS_PER_NET_PEER
    values: [2, 8, 4]
    since: "2.12"
    when: [point_to_point, network]
  - name: NCCL_P2P_NVL_CHUNKSIZE
    values: [262144, 1048576]
    # A node without NVLink reads the second name.
    also:
      262144: {NCCL_P2P_PCI_CHUNKSIZE: 262144}
      1048576: {NCCL_P2P_PCI_CHUNKSIZE: 1048576, NCCL_BUFFSIZE: 8388608}
    since: "2.16"
    when: [point_to_point, one_node]
  - name: NCCL_MIN_P2P_NCHANNELS
    values: [8, 32]
    at_most: NCCL_MAX_P2P_NCHANNELS
    when: [point_to_point]
  - name: NCCL_MAX_P2P_NCHANNELS
    values: [4, 8]
    when: [point_to_point, own_gpus]
  - name: NCCL_P2P_PXN_LEVEL
    values: [0, 1]
    since: "2.12"
    when: [point_to_point, network, several_ranks, several_nics]
  - name: NCCL_P2P_MAX_PEERS
    values: [2]
    since: "2.30"
    when: [point_to_point, network]

  - name: NCCL_PXN_DISABLE
    values: [1]
    since: "2.12"
    when: [network, several_ranks, several_nics]
  - name: NCCL_NVLS_NCHANNELS
    values: [32]
    since: "2.17"
    when: [ruled_calls, nvswitch]
  - name: NCCL_SYM_NOWIN_ENABLE
    values: [1]
    since: "2.29"
    when: [ruled_calls, one_node, nvswitch]
  - name: NCCL_IB_SPLIT_DATA_ON_QPS
    values: [1]
    also: {1: {NCCL_IB_QPS_PER_CONNECTION: 4}}
    since: "2.20"
    when: [infiniband]
  - name: NCCL_NETDEVS_POLICY
    values: ["max:1"]
    since: "2.28"
    when: [network, several_nics]
  - name: NCCL_CGA_CLUSTER_SIZE
    values: [0]
    since: "2.16"
    when: [own_gpus, hopper]
  - name: NCCL_NTHREADS
    values: [256]
    when: [ruled_calls, own_gpus]

# The constraints that protect the data hold in every space and for every profile, so they are
# part of the program: see "Constraints" in docs/plugin.md. These only save launches.
constraints:
  - &cut
    smallest_of: NCCL_P2P_NET_CHUNKSIZE
    times: 8
    at_most: NCCL_BUFFSIZE
    otherwise: NCCL cuts the chunk down
  - {<<: *cut, smallest_of: NCCL_P2P_NVL_CHUNKSIZE}
