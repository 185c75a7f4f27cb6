"""Crashes a scratch server on purpose, and counts what it loses."""
