"""A whole cluster: who has which slots, and a set of snapshots that is one dataset."""
