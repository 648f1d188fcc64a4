# One training step of a model shaped like Llama 3 8B, under FSDP in bfloat16 on 16 nodes of 8 GPUs.
# It is worked out from the model's shape, not traced. docs/walkthrough.md tunes for it.
#
# Each of 32 layers has 218,112,000 parameters: a width of 4,096, 8 key-value heads of 128, a
# feed-forward width of 14,336 and two norms. The embedding and the output layer each have
# 128,256 x 4,096. Each is gathered for the forward pass and again for the backward pass, and its
# gradients are then averaged.
calls:
  - {collective: allgather, ranks: 128, nodes: 16, bytes: 436224000, count: 64, dtype: bfloat16}
  - {collective: allgather, ranks: 128, nodes: 16, bytes: 1050673152, count: 4, dtype: bfloat16}
  - {collective: reduce_scatter_avg, ranks: 128, nodes: 16, bytes: 436224000, count: 32, dtype: bfloat16}
  - {collective: reduce_scatter_avg, ranks: 128, nodes: 16, bytes: 1050673152, count: 2, dtype: bfloat16}
  # The loss and the gradient norm.
  - {collective: allreduce, ranks: 128, nodes: 16, bytes: 4, count: 2, dtype: float32}
