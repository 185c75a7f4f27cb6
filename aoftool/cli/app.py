"""Lists the commands of aoftool."""

from rdbtool.cli.app import app as rdbtool
from rdbtool.cli.framework.program import Program

_NAMES = (
    "inspect",
    "verify",
    "dump",
    "diff",
    "replay",
    "cut",
    "undo",
    "revert",
    "rollback",
    "repair",
    "rewrite",
    "backup",
    "follow",
    "drill",
)
_DESCRIPTION = """Work on Redis and Valkey append-only files. Start with: aoftool inspect DIR

\b
Exit codes:
  0  success                   4  unsupported input
  1  done, with a finding      5  a file or a server failed
  2  wrong usage               6  refused, and nothing changed
  3  damaged, or not an AOF
"""

app = Program(
    _DESCRIPTION,
    {name: f"aoftool.cli.commands.{name}" for name in _NAMES} | {"diff": "rdbtool.cli.commands.diff"},
    {name: "rdbtool" for name in rdbtool.modules if name not in _NAMES},
)
