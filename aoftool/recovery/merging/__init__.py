"""Applies later writes to an earlier value, where the AOF makes the result certain."""
