"""The command line of aoftool: a module a command."""
