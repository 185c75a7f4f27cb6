"""Repairs the files of an AOF, checks the result, and writes it to disk."""
