"""Reads the archive that `aoftool follow` writes: bases, the sealed segments between them, and an index."""
