"""Parses the RDB format. Every reader is a visitor of this package's walk."""
