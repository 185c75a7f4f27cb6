"""Prints a dataset as JSON Lines, CSV or RESP."""
