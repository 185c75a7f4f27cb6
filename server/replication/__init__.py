"""Replicates as a primary or as a replica. The other side can be a real Redis or Valkey."""
