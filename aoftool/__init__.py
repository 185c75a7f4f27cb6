"""aoftool reads, checks and replays append-only files (AOFs)."""
