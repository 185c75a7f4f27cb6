"""Reads a redis.conf: its lines, and what each directive accepts."""
