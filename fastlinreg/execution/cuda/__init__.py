"""Plans the launches of each mode on a CUDA device."""
