"""Numba kernels of the batch estimator."""
