"""Each module is one command of rdbtool."""
