"""Looks inside what applications store: compressed, escaped and serialised strings. Nothing is executed."""
