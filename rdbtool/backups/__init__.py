"""Takes and prunes backups. A backup is a compressed dump with a small JSON file beside it."""
