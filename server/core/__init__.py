"""The keyspace and the commands on it. No sockets and no files; the time is passed in."""
