"""The commands of aoftool share these options and printers."""
