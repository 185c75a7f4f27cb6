"""The RDB and the AOF salvagers share these descriptions of damage, and the repair by checksum."""
