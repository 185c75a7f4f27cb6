"""Fetches the data of a running server."""
