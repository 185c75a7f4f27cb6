"""Reads and writes our JSON Lines format, which docs/reference/jsonl.md describes."""
