"""Reads the insides of the values that modules store."""
