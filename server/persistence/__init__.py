"""Loads the data at start-up, and writes snapshots and the AOF."""
