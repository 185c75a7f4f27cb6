"""Fills a stopped server's data directory. The files that are there are moved aside, and never deleted."""
