"""The rdbtool program. Only `rdbtool.api` is for other programs to import."""
