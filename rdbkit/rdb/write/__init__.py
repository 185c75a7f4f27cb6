"""Writes RDB files for a target server."""
