"""Lists the versions of one key, from an AOF, an archive or a series of backups."""
