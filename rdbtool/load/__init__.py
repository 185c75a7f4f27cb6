"""Loads a dataset into a running server."""
