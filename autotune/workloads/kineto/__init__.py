"""PyTorch profiler (Kineto) traces, old and new, from CUDA, ROCm and host-side libraries."""
