"""The commands of aoftool share these options."""
