"""Writes what differs from a full backup, and joins the two as one RDB again."""
