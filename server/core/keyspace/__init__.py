"""Holds the databases, and handles expiry, eviction and keyspace notifications."""
