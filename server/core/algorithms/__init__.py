"""These data structures and algorithms know nothing about the keyspace."""
