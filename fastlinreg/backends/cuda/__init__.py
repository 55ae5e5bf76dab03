"""Kernels that llvmlite compiles to PTX and CuPy launches. Their threads never communicate."""
