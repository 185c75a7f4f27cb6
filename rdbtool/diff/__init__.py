"""Compares the contents of two datasets, whatever their encodings."""
