"""Works out whether a server would start from a data directory, and what it would hold."""
