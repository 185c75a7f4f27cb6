"""Our JSON Lines format, described in docs/jsonl.md."""
