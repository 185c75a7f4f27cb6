"""Every job of the tools uses these units, paths, notices and options."""
