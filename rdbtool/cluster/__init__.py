"""Treats a whole cluster as one dataset, which is made of a snapshot of each shard."""
