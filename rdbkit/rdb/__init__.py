"""Reads, checks, writes and salvages RDB snapshots."""
