"""Writes and reads the files of backups, which are compressed, perhaps encrypted, and have parity."""
