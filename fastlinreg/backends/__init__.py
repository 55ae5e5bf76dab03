"""Loops, loads and launches for each kind of processor."""
