"""Finds the whole commands and transactions in a damaged AOF, and never invents any."""
