"""Loading, snapshots and the append-only log."""
