"""The one grammar of an RDB file. Every reader is a visitor of its walk."""
