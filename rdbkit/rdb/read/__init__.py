"""Reads and checks RDB files."""
