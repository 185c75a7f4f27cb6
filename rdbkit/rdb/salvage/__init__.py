"""Finds the whole records in a damaged RDB, and never invents any."""
