"""Compares two datasets by meaning."""
