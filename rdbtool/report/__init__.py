"""Summarises a dataset for `rdbtool inspect`."""
