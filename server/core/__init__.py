"""Holds the keyspace and its commands. This package uses no sockets, no files and no clock."""
