"""Surveys a damaged dump, with or without its header, and with or without commands after it."""

import re
from contextlib import suppress
from functools import cache

from rdbkit.damage.command_chains import END_OF_ARGUMENT
from rdbkit.damage.ranges import Spliced, between, read_range, start_of_zeros
from rdbkit.errors import Error
from rdbkit.rdb.dialects import DIALECTS, DRAGONFLY, FIRST_CHECKSUM_VERSION, Dialect
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.reader import MARKER, MARKER_BYTES, PAGE_BYTES
from rdbkit.rdb.salvage.probe import Probe
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES, CommandsFrom, Survey
from rdbkit.rdb.salvage.templates import Templates, surviving_templates

_COMMANDS = re.compile(rb"\*\d+\r\n\$|#TS:\d|#SEAL:\d")
_TELLING_ZEROS = 16
_UNCHECKED_ENDING = b"\xff" + bytes(8)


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
    whole, zeros = source, source.size - start_of_zeros(source, 0, source.size)
    may_be_padded = whole.size % PAGE_BYTES == 0 and zeros < PAGE_BYTES + ENDING_BYTES
    trimmed = between(whole, 0, whole.size - zeros) if zeros >= _TELLING_ZEROS else whole
    dialects = (*DIALECTS, DRAGONFLY) if may_be_padded or zeros == ENDING_BYTES - 1 else DIALECTS
    surveys = []
    for dialect, version in [header] if header else [(each, each.versions[-1]) for each in dialects]:
        source = whole if dialect is DRAGONFLY and may_be_padded and _has_padded_end(whole) else trimmed
        templates = surviving_templates(source, dialect, version)
        ends = _Ends(source, dialect, version, commands_from, templates)
        probe = Probe(source, dialect, version, ends.is_end, templates)
        surveys.append(Survey(probe, commands_from, is_vouched).run(has_header=header is not None))
        if [piece.ends_file for piece in surveys[-1].pieces] == [True]:
            break
    return max(surveys, key=lambda survey: sum(len(piece.trusted) for piece in survey.own_pieces))


def _has_padded_end(source: Spliced) -> bool:
    return _UNCHECKED_ENDING in read_range(
        source, max(source.size - PAGE_BYTES - ENDING_BYTES, 0), source.size
    )


class _Ends:
    def __init__(
        self,
        source: Spliced,
        dialect: Dialect,
        version: int,
        commands_from: CommandsFrom,
        templates: Templates,
    ) -> None:
        self._source, self._version, self._commands_from = source, version, commands_from
        self._probe = Probe(source, dialect, version, lambda _: True, templates)
        self._are_own_commands = cache(self._judge_commands)

    def is_end(self, offset: int) -> bool:
        """Returns whether an end opcode at `offset` can be the file's own."""
        source, end = self._source, offset + (ENDING_BYTES if self._version >= FIRST_CHECKSUM_VERSION else 1)
        return (
            end >= source.size
            or (self._probe.dialect is DRAGONFLY and self._is_before_padding(offset))
            or bool(MARKER.match(read_range(source, end, end + MARKER_BYTES + 1)))
            or (has_commands_at(source, end) and self._are_own_commands(end))
        )

    def _is_before_padding(self, offset: int) -> bool:
        end = offset + ENDING_BYTES
        return (
            self._source.size - end < PAGE_BYTES
            and read_range(self._source, offset, end) == _UNCHECKED_ENDING
        )

    def _judge_commands(self, start: int) -> bool:
        """A value can hold an AOF with its preamble. The rest of a command or of a dump then follows."""
        source = self._source
        chain = self._commands_from(source, start)
        is_argument = END_OF_ARGUMENT.match(read_range(source, chain.stop, chain.stop + 3))
        ends_as_a_dump = source.tail()[-ENDING_BYTES:][:1] == b"\xff" and not source.tail().endswith(b"\r\n")
        return chain.reaches_end or not (is_argument or ends_as_a_dump or self._probe.chain_at(chain.stop))
