"""Checks and summarises an AOF, for `aoftool verify` and `aoftool inspect`."""
