"""LLVM IR from plain Python. Nothing here is specific to a processor."""
