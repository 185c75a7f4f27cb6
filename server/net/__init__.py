"""Connections, and the commands that are about them or about the process."""
