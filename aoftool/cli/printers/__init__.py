"""Prints the results of aoftool's commands."""
