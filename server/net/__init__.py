"""Handles connections, and the commands that concern a connection or the process."""
