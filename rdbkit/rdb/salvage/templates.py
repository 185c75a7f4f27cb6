"""Finds the hash templates that survive in a damaged file. They lie before the first database."""

from contextlib import suppress

from rdbkit.damage.ranges import Spliced, find_all, read_range
from rdbkit.errors import Error
from rdbkit.rdb.dialects import HEADER_BYTES, Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.grammar._walk import Opcode, Walker
from rdbkit.rdb.read.facts import Facts

Templates = dict[int, tuple[bytes, ...]]

_TEMPLATE, _SELECT, _RESIZE = b"\xf2", b"\xfe", b"\xfb"
_SEARCHED_BYTES = 4 << 20
_WINDOW_BYTES = 4096


def surviving_templates(source: Spliced, dialect: Dialect, version: int) -> Templates:
    """After damage, a run of templates is believed only if it leads to the start of a database."""
    if Opcode.TEMPLATE not in dialect.opcode_table(version):
        return {}
    cursor = Cursor.over_stream(source.section(0), size=source.size, window_bytes=_WINDOW_BYTES)
    facts = Facts(dialect, version)
    walker, found = Walker(cursor, dialect, facts, Visitor()), facts.templates

    def run_from(offset: int, *, only_templates: bool) -> tuple[int, bool]:
        """Returns where the run stops, and whether a database starts there."""
        found.clear()
        walker.jump(offset, 0)
        with suppress(Error):
            while (code := cursor.peek(1)) == _TEMPLATE or (code >= b"\xf5" and not only_templates):
                if code == _SELECT or not walker.advance(1) or facts.encodings:
                    break
                offset = cursor.offset
        opening = read_range(source, offset, offset + 4)
        return offset, opening.startswith(_SELECT) and _RESIZE in opening[2:]

    stop, is_whole = run_from(HEADER_BYTES, only_templates=False)
    if is_whole:
        return found
    # Damage that begins inside a template can leave it readable, with a wrong name.
    before, passed = dict(list(found.items())[:-1]), stop
    for start in find_all(source, _TEMPLATE, stop, min(stop + _SEARCHED_BYTES, source.size)):
        if start >= passed:
            end, is_whole = run_from(start, only_templates=True)
            if is_whole and found:
                return found | before
            passed = end if len(found) > 1 else passed
    return before
