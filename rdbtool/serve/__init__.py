"""Lets clients browse a dataset, as `rdbtool serve` does."""
