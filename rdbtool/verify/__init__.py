"""Checks that a dataset is sound, that it passes the caller's gates, and that a server starts from it."""
