"""Reads and writes RESP, and describes Redis's commands."""
