"""The command line of aoftool. It uses the framework of rdbtool's."""
