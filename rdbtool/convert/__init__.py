"""Filters, edits, merges and splits datasets on their way to the writer."""
