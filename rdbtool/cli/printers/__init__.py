"""Prints the results that more than one command has."""
