"""Does the jobs of rdbtool from Python. docs/reference/library.md describes the names in `__all__`."""

from rdbkit.content.findings import Incomplete, Match
from rdbtool.api.arguments import Edits, Filter
from rdbtool.api.endpoints import Server, Source
from rdbtool.api.questions import Differences, diff, diff_memory, get, grep, open_source, verify
from rdbtool.api.transfers import backup, convert, replay
from rdbtool.backups.run import Outcome as BackupOutcome
from rdbtool.common.notices import Notice
from rdbtool.convert.report import Conversion
from rdbtool.diff.compare import Difference
from rdbtool.diff.memory import MemoryDiff
from rdbtool.explore.grep import Searched
from rdbtool.load.run import Loaded
from rdbtool.verify.run import Verification

__all__ = [
    "BackupOutcome",
    "Conversion",
    "Difference",
    "Differences",
    "Edits",
    "Filter",
    "Incomplete",
    "Loaded",
    "Match",
    "MemoryDiff",
    "Notice",
    "Searched",
    "Server",
    "Source",
    "Verification",
    "backup",
    "convert",
    "diff",
    "diff_memory",
    "get",
    "grep",
    "open_source",
    "replay",
    "verify",
]
