"""What numba kernels share: SIMD vectors, threads, and the way onto a GPU."""
