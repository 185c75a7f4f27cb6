"""Lists the commands of rdbtool."""

from rdbtool.cli.framework.program import Program

_NAMES = (
    "inspect",
    "verify",
    "doctor",
    "get",
    "grep",
    "dump",
    "diff",
    "history",
    "serve",
    "convert",
    "repair",
    "replay",
    "restore",
    "backup",
    "backups",
    "prune",
)
_OF_AOFTOOL = ("cut", "undo", "revert", "rollback", "rewrite", "follow", "drill")
_DESCRIPTION = """Work on Redis and Valkey dumps and backups. Start with: rdbtool inspect dump.rdb

\b
Exit codes:
  0  success                   4  unsupported input
  1  done, with a finding      5  a file or a server failed
  2  wrong usage               6  refused, and nothing changed
  3  damaged, or not a dump
"""

app = Program(
    _DESCRIPTION,
    {name: f"rdbtool.cli.commands.{name}" for name in _NAMES},
    dict.fromkeys(_OF_AOFTOOL, "aoftool"),
)
