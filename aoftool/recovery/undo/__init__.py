"""Takes one command or transaction of a log back, and keeps everything that was written since."""
