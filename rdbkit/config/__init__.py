"""Reads the lines of a redis.conf, and checks each directive's value."""
