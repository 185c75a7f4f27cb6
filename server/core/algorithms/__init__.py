"""Data structures and algorithms that know nothing of the keyspace."""
