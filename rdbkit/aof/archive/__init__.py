"""What `aoftool follow` keeps: bases, the sealed segments between them, and an index."""
