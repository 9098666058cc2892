"""What numba kernels share: SIMD vectors and threads."""
