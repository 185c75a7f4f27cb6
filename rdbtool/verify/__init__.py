"""Verifies a dump, also while it is being copied."""
