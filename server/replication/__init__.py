"""Replication, as a primary and as a replica, with real Redis and Valkey on the other side."""
