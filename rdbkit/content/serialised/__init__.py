"""Each module lists the strings and integers of one serialisation, by its grammar alone."""
