"""Surveys a damaged dump, with or without its header, and with or without commands after it."""

import re
from contextlib import suppress
from functools import cache

from rdbkit.damage.command_chains import END_OF_ARGUMENT
from rdbkit.damage.ranges import Spliced, between, read_range, start_of_zeros
from rdbkit.errors import Error
from rdbkit.rdb.dialects import DIALECTS, FIRST_CHECKSUM_VERSION, Dialect
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.reader import MARKER, MARKER_BYTES
from rdbkit.rdb.salvage.probe import Probe
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES, CommandsFrom, Survey

_COMMANDS = re.compile(rb"\*\d+\r\n\$|#TS:\d|#SEAL:\d")
_TELLING_ZEROS = 16


def header_of(source: Spliced) -> tuple[Dialect, int] | None:
    """Returns None for a newer version too, since a salvage cannot tell its records from damage."""
    with suppress(Error):
        dialect, version = parse_header(source.head)
        return (dialect, version) if version in dialect.versions else None
    return None


def has_commands_at(source: Spliced, offset: int) -> bool:
    return bool(_COMMANDS.match(read_range(source, offset, offset + 32)))


def survey_dump(
    source: Spliced,
    header: tuple[Dialect, int] | None,
    commands_from: CommandsFrom,
    *,
    is_vouched: bool = False,
) -> Survey:
    """Without a header, this picks the dialect in which more keys can be read."""
    if source.size - (end := start_of_zeros(source, 0, source.size)) >= _TELLING_ZEROS:
        source = between(source, 0, end)
    surveys = []
    for dialect, version in [header] if header else [(each, each.versions[-1]) for each in DIALECTS]:
        probe = Probe(source, dialect, version, _Ends(source, dialect, version, commands_from).is_end)
        surveys.append(Survey(probe, commands_from, is_vouched).run(has_header=header is not None))
        if [piece.ends_file for piece in surveys[-1].pieces] == [True]:
            break
    return max(surveys, key=lambda survey: sum(len(piece.trusted) for piece in survey.own_pieces))


class _Ends:
    def __init__(self, source: Spliced, dialect: Dialect, version: int, commands_from: CommandsFrom) -> None:
        self._source, self._version, self._commands_from = source, version, commands_from
        self._probe = Probe(source, dialect, version, lambda _: True)
        self._are_own_commands = cache(self._judge_commands)

    def is_end(self, offset: int) -> bool:
        """Returns whether an end opcode at `offset` can be the file's own."""
        source, end = self._source, offset + (ENDING_BYTES if self._version >= FIRST_CHECKSUM_VERSION else 1)
        return (
            end >= source.size
            or bool(MARKER.match(read_range(source, end, end + MARKER_BYTES + 1)))
            or (has_commands_at(source, end) and self._are_own_commands(end))
        )

    def _judge_commands(self, start: int) -> bool:
        """A value can hold an AOF with its preamble. The rest of a command or of a dump then follows."""
        source = self._source
        chain = self._commands_from(source, start)
        is_argument = END_OF_ARGUMENT.match(read_range(source, chain.stop, chain.stop + 3))
        ends_as_a_dump = source.tail()[-ENDING_BYTES:][:1] == b"\xff" and not source.tail().endswith(b"\r\n")
        return chain.reaches_end or not (is_argument or ends_as_a_dump or self._probe.chain_at(chain.stop))
