"""rdbserver is a Redis-compatible server."""
