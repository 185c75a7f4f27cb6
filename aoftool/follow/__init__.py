"""Keeps an archive of a server, by attaching to it as a replica."""
