"""Copies the base and the chosen commands of an AOF into a data directory, without running any of them."""
