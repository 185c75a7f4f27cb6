"""Answers questions about the data in a source."""
