"""Prints the commands of an AOF, and follows one that is still growing."""
