"""Thin adapters between the pipeline and the tools that users already have."""
