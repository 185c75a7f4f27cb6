"""Finds the whole commands and transactions in a damaged log, and invents none."""
