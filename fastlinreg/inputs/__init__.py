"""Validates arguments, and describes any container as columns that kernels can read."""
