"""Declares the flags of the commands that change a running server, and names their rollback file."""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from rdbkit.io.durable import keep_clear
from rdbkit.text import counted, printable
from rdbtool.cli.framework.declaring import option, switch
from rdbtool.cli.framework.printing import warn
from rdbtool.cli.framework.source_options import Given
from rdbtool.common.shell import shell_line
from rdbtool.live.servers import ServerDestination

if TYPE_CHECKING:
    from aoftool.recovery.swaps.run import Applied

To = Annotated[str | None, option("URL", "Change the keys on this running server.", "--to")]
Rollback = Annotated[
    str | None,
    option(
        "FILE", "Keep what is replaced in this file. Default: a new file in this directory.", "--rollback"
    ),
]
Insist = Annotated[bool, switch("--insist", "Go on even if the server seems to be another.")]


@dataclass(frozen=True)
class LiveChange:
    server: ServerDestination
    rollback: Path
    connection_words: list[str]

    @classmethod
    def of(cls, server: ServerDestination, rollback: str | None, source: str, given: Given) -> "LiveChange":
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        names = (Path(f"rdbkit-{stamp}{f'-{number}' * bool(number)}.rollback") for number in count())
        path = Path(rollback) if rollback else next(name for name in names if not name.exists())
        if rollback:
            keep_clear(path, [Path(source)])
        return cls(server, path.absolute(), [*_typed(given)])

    @property
    def command(self) -> str:
        """This line applies the rollback file. It never holds a password."""
        address = self.server.address
        scheme, _, rest = address.name.partition("://")
        login = f"{quote(address.user, safe='')}@" if address.user else ""
        return shell_line(
            "aoftool", "rollback", self.rollback, "--to", f"{scheme}://{login}{rest}", *self.connection_words
        )

    def announce(self) -> None:
        """It is printed before the first change, in case the run is interrupted."""
        password = ", with the password in REDISCLI_AUTH" if self.server.address.password else ""
        warn(f"note: To take these changes back{password}: {self.command}")

    def lines(self, applied: "Applied") -> Iterator[str]:
        already = f", and {applied.unchanged:,} had the value already" if applied.unchanged else ""
        yield f"{printable(self.server.name)}: {counted(applied.swapped, 'key')} changed{already}."

    def as_json(self, applied: "Applied | None") -> dict[str, object]:
        has_file = applied is not None and applied.rollback is not None
        return {
            "server": self.server.name,
            "unchanged": applied.unchanged if applied else 0,
            "rollback": str(self.rollback) if has_file else None,
            "rollback_command": self.command if has_file else None,
        }


def _typed(given: Given) -> Iterator[str]:
    """Yields the connection's flags as the user typed them, since `given` has passwords in place of files."""
    for word, following in pairwise([*sys.argv[1:], ""]):
        flag, has_value, _ = word.partition("=")
        if given.get(flag) not in (None, False):
            yield from [word] if has_value or given[flag] is True else [word, following]
