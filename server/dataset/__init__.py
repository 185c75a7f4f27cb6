"""This is all that the tools may use of the server: load a dataset, apply logged commands, and read keys.

The server loads its own files through the same classes, so the two cannot disagree about what a file holds.
"""

from server.core.lua.libraries import Library
from server.dataset.contents import Dataset
from server.dataset.keys import Keys
from server.dataset.replay import Replay

__all__ = ["Dataset", "Keys", "Library", "Replay"]
