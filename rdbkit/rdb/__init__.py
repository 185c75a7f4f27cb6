"""The RDB snapshot format."""
