"""The databases, and what happens to their keys between commands."""
