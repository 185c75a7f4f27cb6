"""A directory of backups: plain files, each with a small JSON file beside it."""
