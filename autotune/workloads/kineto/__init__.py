"""PyTorch profiler (Kineto) traces, old and new, from CUDA, ROCm and host-side libraries."""

from autotune.workloads.kineto.reader import read_kineto

__all__ = ["read_kineto"]
