"""Holds the settings from redis.conf, the command line and CONFIG SET."""
