"""Undoes one command or transaction of an AOF, and keeps everything that was written since."""
