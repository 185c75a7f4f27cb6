"""The command line of rdbtool. aoftool shares its framework and its printers."""
