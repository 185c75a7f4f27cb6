"""Both tools share this code for options, output, progress and exit codes."""
