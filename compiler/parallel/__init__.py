"""Passes that share loops among a CPU's threads, or turn them into CUDA kernels."""
