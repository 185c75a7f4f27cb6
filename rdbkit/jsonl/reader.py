"""Reads JSON Lines by rendering them as a temporary RDB, so that every command has one kind of input."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

from rdbkit.errors import BadArgument, Damaged, Error, Truncated, Unsupported
from rdbkit.io.inputs import Input
from rdbkit.jsonl.decoded import require_unedited_view, with_decoded
from rdbkit.jsonl.members import Malformed, Members, counter, moment, parse_json, text
from rdbkit.jsonl.records import function_record, key_record, module_aux_record
from rdbkit.jsonl.shapes import FORMAT_NAME, FORMAT_VERSION
from rdbkit.jsonl.splitting import LineSplitter, LineTooLong
from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.compatibility import oldest_target_for
from rdbkit.rdb.read.facts import Rendering
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import UNIVERSAL, Target, find_target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import Writer
from rdbkit.scratch import scratch_file
from rdbkit.values import Extra, ModuleValue

_OBSTACLE = "JSON Lines, which `rdbtool convert` turns into an RDB"
_FIX_THE_LINE = "Correct or remove that line."


@contextmanager
def read_json_lines(source: Input) -> Iterator[Reader]:
    lines = _Lines(source)
    with scratch_file() as file:
        try:
            records = lines.records()
            first = list(islice(records, 1))  # This reads the header line, if there is one.
            adapter = Adapter(UNIVERSAL, Ledger())
            writer = Writer(file.write, adapter, created_at_ms=lines.created_at_ms)
            writer.add_all(chain(first, records))
            writer.finish()
        except (Error, ValueError, RecursionError) as error:
            raise lines.located(error) from None
        file.seek(-8, io.SEEK_END)
        file.write(bytes(8))  # The lines had no checksum, so the temporary RDB claims none.

        def reader_for(target: Target) -> Reader:
            file.seek(0)
            rendering = Rendering("jsonl", target, "rdbkit, as JSON Lines", lambda *_: [_OBSTACLE])
            return Reader(Input(file, source.name), rendering=rendering)

        reader = reader_for(lines.target or oldest_target_for(reader_for(UNIVERSAL).visit(Visitor())))
        reader.facts.empty_keys = lines.keys - writer.keys
        adapter.links.settle(reader.facts.uncarried, lambda key: 0)
        yield reader


class _Lines:
    def __init__(self, source: Input) -> None:
        self._source = source
        self._number = 0
        self._is_last = False
        self._line_with_decoded: str | None = None
        self._key: bytes | None = None  # This is set while a key's `decoded` is read.
        self._in_frame = False
        self._count = 0  # This counts the records since the last header or footer.
        self._seen = FingerprintSet()
        self.keys = 0
        self.created_at_ms: int | None = None
        self.target: Target | None = None

    def records(self) -> Iterator[Record | Extra]:
        for line in self._parsed_lines():
            if (record := self._record(line)) is not None:
                self._count += 1
                yield record
        if self._in_frame:
            raise Truncated("the file is cut short: it has a header line, but no footer line")

    def _parsed_lines(self) -> Iterator[Members]:
        """A line can be large, so each form of it is dropped as soon as the next one is made."""
        splitter = LineSplitter(self._source)
        while True:
            self._number += 1
            if not (raw := splitter.next_line()):
                self._number -= 1
                return
            self._is_last = not raw.endswith(b"\n")
            line = raw.decode("utf-8-sig")
            del raw
            if line := line.strip():
                members = Members(parse_json(line))
                self._line_with_decoded = line if "decoded" in members else None
                del line
                yield members

    def located(self, error: Exception) -> Error:
        found: Error
        if isinstance(error, json.JSONDecodeError):
            cause = f"not valid JSON at column {error.colno}: {error.msg.lower().removesuffix(' at')}"
            if error.msg == "Extra data":  # A truncated line never gives this error.
                cause = f"more follows the JSON value, from column {error.colno}"
                found = Damaged(cause, hint="Give each object a line of its own, ended by LF or CRLF.")
            elif self._is_last:
                found = Truncated(f"the file is cut short, or its last line is {cause}")
            else:
                hint = "Each object must be on one line: give jq the -c flag."
                found = Damaged(cause, hint=hint if error.doc == "{" else _FIX_THE_LINE)
        elif isinstance(error, UnicodeDecodeError):
            found = Damaged(f"byte {error.start + 1} is not UTF-8", hint="Save the file as UTF-8.")
        elif isinstance(error, Error):
            found = error
            if found.hint == Damaged.hint and found.path is None:
                found.hint = _FIX_THE_LINE
        else:
            place = f"in {error.place}: " if isinstance(error, Malformed) and error.place else ""
            cause = "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)
            found = Damaged(place + cause, hint=_FIX_THE_LINE)
        found.path, found.line = self._source.name, self._number
        found.key = found.key if self._key is None else self._key
        if not isinstance(found, LineTooLong):  # Any other offset is one in the temporary RDB.
            found.offset = None
        return found

    def _record(self, line: Members) -> Record | Extra | None:
        kind = line.take("type", lambda value: text(value).lower(), None)
        if "key" not in line:
            match kind:
                case "function":
                    return function_record(line)
                case "module_aux":
                    aux = module_aux_record(line)
                    return with_decoded(aux, self._line_with_decoded) if self._line_with_decoded else aux
                case "error":
                    message = line.take("message", text, "no cause is given")
                    cause = f"the dump that wrote these lines failed: {message}"
                    raise Truncated(
                        cause, hint="They are not all of the data. `rdbtool repair` salvages a damaged dump."
                    )
                case "header":
                    self._open_frame(line)
                    return None
                case "footer":
                    self._close_frame(line.take("count", counter))
                    return None
        record = key_record(line, kind)
        if self._line_with_decoded:
            self._key = record.key
            if isinstance(value := record.value, ModuleValue):
                record.value = with_decoded(value, self._line_with_decoded)
            else:
                require_unedited_view(record.type, self._line_with_decoded)
            self._key = None
        if not self._seen.add(record.db, record.key):
            raise Damaged(f"an earlier line has the same key in database {record.db}", key=record.key)
        self.keys += 1
        return record

    def _open_frame(self, line: Members) -> None:
        if self._in_frame:
            raise Truncated("a second header line comes before the first one's footer")
        if line.take("format", text, FORMAT_NAME) != FORMAT_NAME:
            raise Malformed(f'the header\'s "format" is not "{FORMAT_NAME}"')
        if (version := line.take("version", counter, FORMAT_VERSION)) > FORMAT_VERSION:
            cause = (
                f"JSON Lines version {version} is newer than this rdbkit, which reads up to {FORMAT_VERSION}"
            )
            raise Unsupported(cause, hint="Upgrade rdbkit.")
        self.created_at_ms = line.take("created_at_ms", moment, None)
        try:
            self.target = line.take("target", lambda value: find_target(text(value)), None)
        except BadArgument:
            self.target = None  # The header names a newer server, so the data decides the target.
        self._in_frame, self._count = True, 0

    def _close_frame(self, count: int) -> None:
        if count != self._count:
            raise Damaged(
                f"the footer counts {count:,} records, but {self._count:,} come before it",
                hint="If lines were added or removed on purpose, remove the header and footer lines too.",
            )
        self._in_frame, self._count = False, 0
