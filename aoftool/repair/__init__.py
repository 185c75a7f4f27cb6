"""Repairs a log: each file, the whole, and then its place on the disk."""
