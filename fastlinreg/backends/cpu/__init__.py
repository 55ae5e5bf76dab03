"""Kernels that Numba compiles for the vector width of the host."""
