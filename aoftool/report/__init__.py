"""What `aoftool inspect` finds out."""
