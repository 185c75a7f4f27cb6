"""Estimates the memory that keys take in a server."""
