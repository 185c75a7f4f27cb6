"""Reads the set of `.dfs` files that Dragonfly saves by default as one RDB."""
