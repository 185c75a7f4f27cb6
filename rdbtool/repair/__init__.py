"""Repairs a dump."""
