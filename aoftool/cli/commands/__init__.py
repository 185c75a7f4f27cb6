"""Each module is one command of aoftool."""
