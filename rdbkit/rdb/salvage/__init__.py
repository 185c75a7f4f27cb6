"""Finds the whole records in a damaged RDB, and invents none."""
