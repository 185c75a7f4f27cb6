"""This is what the tools use of the server, apart from `frozen`: load data, apply commands, read keys.

The server loads its own files through the same classes, so the two cannot disagree about what a file holds.
"""

from server.core.lua.libraries import Library
from server.core.replies import ReplyError
from server.dataset.contents import Dataset
from server.dataset.keys import Keys
from server.dataset.logged_commands import command_to_run, harmless_failure, is_beyond_us
from server.dataset.replay import Failure, Replay
from server.dataset.snapshot import Run

__all__ = [
    "Dataset",
    "Failure",
    "Keys",
    "Library",
    "Replay",
    "ReplyError",
    "Run",
    "command_to_run",
    "harmless_failure",
    "is_beyond_us",
]
