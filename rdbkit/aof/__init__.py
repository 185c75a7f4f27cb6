"""Reads and writes the append-only file (AOF), with its manifests, commands and seals."""
