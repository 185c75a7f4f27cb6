"""Turns a dump or a log into a dataset. Nothing here changes a file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.reader import check_commands, commands_in, has_preamble
from rdbkit.errors import Damaged, Error, Unsupported
from rdbkit.inputs import Input, open_input
from rdbkit.rdb.reader import Reader
from rdbkit.text import counted, printable, quoted
from rdbkit.values import Function
from server.core.engine import Engine
from server.core.libraries import Library
from server.core.registry import find_command
from server.core.replies import ReplyError
from server.core.session import Session
from server.persistence._loader import Loader

log = logging.getLogger("rdbserver")

_FRAMING = (b"multi", b"exec", b"discard")  # every transaction that is replayed is known to be whole
_WITHOUT_EFFECT = (b"ping", b"publish", b"spublish", b"replconf")
_CONTAINERS = (b"function", b"script", b"xgroup")
# After these errors the data would not be what the server that wrote the log had.
_NOT_UNDERSTOOD = (
    *(b"ERR syntax error", b"ERR unknown", b"ERR wrong number", b"ERR internal error", b"ERR rdbserver does"),
    *(
        b"ERR DB index",
        b"ERR Bad data format",
        b"ERR DUMP payload",
        b"ERR Invalid stream ID",
        b"ERR Unsupported",
    ),
)


class Tail(NamedTuple):
    """The end of a file, from `offset` on, which was not loaded."""

    path: Path
    offset: int
    kind: str


def load_dump(engine: Engine, path: Path) -> Loader:
    with open_input(path) as source:
        return _load_rdb(engine, Reader(source))


def load_log(engine: Engine, paths: Sequence[Path]) -> Tail | None:
    """The parts in order. Nothing expires meanwhile; the caller has set the engine's time."""
    expires, journal = engine.shared.expires, engine.journal
    engine.shared.expires, engine.journal = False, None
    tail: Tail | None = None
    try:
        for path in paths:
            with path.open("rb") as file:
                source = Input(file, str(path))
                if tail is not None and source.size:
                    cause = f"it ends in {tail.kind}, yet the log goes on in {path.name}"
                    raise Damaged(cause, path=str(tail.path), offset=tail.offset)
                tail = _load_part(engine, source, path) or tail
    finally:
        engine.shared.expires, engine.journal = expires, journal
    return tail


def _load_part(engine: Engine, source: Input, path: Path) -> Tail | None:
    start = 0
    if has_preamble(source):
        reader = Reader(source, is_preamble=True)
        _load_rdb(engine, reader)
        start = reader.facts.size
    end, kind = check_commands(source, start)
    _replay(engine, source, start, end)
    return None if kind is None else Tail(path, end, kind)


def _load_rdb(engine: Engine, reader: Reader) -> Loader:
    loader = Loader(engine.databases)
    reader.visit(loader)
    for record in loader.extras:
        if isinstance(record, Function):
            engine.libraries[record.library] = Library.of(record)
        else:
            engine.module_data.append(record)
    if loader.annotated:
        keys = counted(loader.annotated, "key")
        log.warning("Modules' metadata on %s is not kept, and will be missing from what is saved.", keys)
    return loader


def _replay(engine: Engine, source: Input, start: int, end: int) -> None:
    session, scanner, execute = Session(engine), commands_in(source, start, end), engine.execute
    is_run: dict[bytes, bool] = {}
    failed = 0
    try:
        for argv in scanner:
            if (runs := is_run.get(argv[0])) is None:
                runs = is_run[argv[0]] = _is_run(argv)
            if runs and type(reply := execute(session, argv)) is ReplyError:
                if reply.line.startswith(_NOT_UNDERSTOOD):
                    raise Unsupported(f"{quoted(argv[0])} cannot be replayed: {printable(reply.line[:200])}")
                if not failed:
                    log.warning("%s, offset %d: %s", source.name, scanner.start, printable(reply.line))
                failed += 1
    except Error as error:
        error.path, error.offset = source.name, scanner.start
        error.hint = "Have the server that wrote the log rewrite it (BGREWRITEAOF), and load that."
        raise
    if failed:
        log.warning("%s of %s failed, and changed nothing.", counted(failed, "command"), source.name)


def _is_run(argv: Sequence[bytes]) -> bool:
    """A log can change data, but cannot reconfigure the server or make it talk to others."""
    name = argv[0].lower()
    if name in _FRAMING or name in _WITHOUT_EFFECT:
        return False
    try:
        flags = () if name in _CONTAINERS else find_command(argv[:1]).signature.flags
    except ReplyError:
        raise Unsupported(f"the command {quoted(argv[0])} is not one that rdbserver has") from None
    if name == b"migrate" or not (
        name in (*_CONTAINERS, b"select") or "write" in flags or "readonly" in flags
    ):
        raise Unsupported(f"the command {quoted(argv[0])} has no place in a log")
    return True
