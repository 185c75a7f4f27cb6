"""Our JSON Lines format, described in docs/reference/jsonl.md."""
