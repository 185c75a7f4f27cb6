"""Adds Reed-Solomon parity to a file, and mends the file with it."""
