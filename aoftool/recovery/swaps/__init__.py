"""Replaces keys on a running server, each only if it still has the value that the AOF gives it."""
