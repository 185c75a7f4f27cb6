"""The rdbtool program. Its command line is the interface; nothing here is public API."""
