"""rdbserver: a Redis-compatible server."""
