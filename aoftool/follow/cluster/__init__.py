"""Follows a whole cluster, with a follower for each shard."""
