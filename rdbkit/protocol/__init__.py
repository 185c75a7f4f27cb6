"""The Redis wire protocol."""
