"""Compilation and caching of Numba kernels."""
