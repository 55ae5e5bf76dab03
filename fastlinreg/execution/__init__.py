"""Plans the kernel launches of each mode, refines uncertain fits, and merges partial fits."""
