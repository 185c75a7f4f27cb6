"""The aoftool program, for append-only files (AOFs). Only `aoftool.api` is for other programs to import."""
