"""The append-only file: manifests, commands and seals."""
