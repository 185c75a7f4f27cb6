"""Starts scratch servers, which are isolated from real data and from other machines."""
