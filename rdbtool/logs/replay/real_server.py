"""Has a real server run the commands that rdbkit cannot, on a private socket and in a private folder."""

import re
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rdbkit.aof._scan import Scanner, Verb
from rdbkit.aof.flaws import wrong_arity
from rdbkit.aof.log import Log, Place
from rdbkit.aof.unloadable import cas_positions
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.client.connection import Connection, is_error
from rdbkit.errors import Unreachable, Unsupported
from rdbkit.io.inputs import open_input
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.protocol._resp import write_commands
from rdbkit.protocol.reach import REACHES, SCRIPTS, named_databases
from rdbkit.rdb.losses import Ledger, Loss, WouldLose
from rdbkit.rdb.module_builds import EVERY_MODULE, stated_by_server
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import target_of_server
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import Writer
from rdbtool.common.machine import process_bytes
from rdbtool.logs.replay.settings import Settings
from rdbtool.scratch.config import module_config
from rdbtool.scratch.server import DidNotStart, scratch_server, server_command
from server.dataset import Failure, Replay, ReplyError, command_to_run, harmless_failure, is_beyond_us

_PATIENCE_SECONDS = 24 * 3600
_OWN_LINES = (
    ("save", ""),
    ("appendonly", "yes"),
    ("auto-aof-rewrite-percentage", "0"),
    ("appendfsync", "no"),
)
# Nothing expires while a server loads. After this command, nothing expires that no client asks for.
_STOP_EXPIRY = (b"DEBUG", b"SET-ACTIVE-EXPIRE", b"0")
# Search reads the keys for a new index on a thread, which expires them unless writes are paused.
_PAUSE_WRITES = (b"CLIENT", b"PAUSE", _PATIENCE_SECONDS * 1000, b"WRITE")
_DISTANT_MS = b"%d" % (1 << 45)
# Servers log only the commands that succeed, except for scripts and for additions to a filter that is full.
_LOGGED_FAILURE = b"filter is full"
_FAILED = re.compile(
    rb"error to its AOF-loading-client: '(?P<error>.*)' after processing the command '(?P<name>.*)'"
)


class ServerFailed(Unsupported):
    kind = "server"


class RealServer:
    """Starts the server once without data, to learn what it is and whether it has the needed commands."""

    def __init__(self, settings: Settings, folder: Path, verbs: Iterable[Verb], most_bytes: int) -> None:
        self._name, self._command = settings.server, server_command(settings.server)
        self._lines, self._folder, self.most_bytes = module_config(settings.config), folder, most_bytes
        # The limit that guards a worker counts the memory that a server only reserves.
        self._launch = {"data_size": resource.getrlimit(resource.RLIMIT_DATA)[0]}
        with self.directory() as data, self.started(data, 1) as connection:
            if (target := target_of_server(connection.about())) is None:
                raise ServerFailed("this is no release of Redis or Valkey that rdbkit knows", path=self._name)
            self.target, self.modules = target, [EVERY_MODULE, *stated_by_server(connection.modules() or {})]
            self._flags = {verb.name: _flags_of(connection, _usual_name(verb)) for verb in verbs}

    def require(self, verb: Verb) -> None:
        flags = self._flags.get(verb.name, [b"write"])
        if flags is None:
            error = UnknownCommand(verb.name, f"is unknown to {self._name} too")
            error.remedy = "config_with_modules"
            raise error
        if b"module" not in flags and b"write" not in flags:
            raise UnknownCommand(verb.name, "is not allowed in an AOF")

    @contextmanager
    def directory(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            yield Path(name)

    @contextmanager
    def started(
        self, data: Path, databases: int, on_line: Callable[[bytes], None] | None = None
    ) -> Iterator[Connection]:
        lines = [*self._lines, *_OWN_LINES, ("databases", str(databases))]
        with scratch_server(self._command, data, lines, self._launch, on_line) as server:

            def watch_memory(seconds: float) -> None:
                if process_bytes(pid=server.pid) > self.most_bytes:
                    raise MemoryError
                time.sleep(seconds)

            try:
                server.wait_until_loaded(_PATIENCE_SECONDS, watch_memory)
                with closing(server.connect(_PATIENCE_SECONDS)) as connection:
                    yield connection
            except (DidNotStart, Unreachable) as error:
                cause = f"the scratch server failed: {error.cause}"
                raise ServerFailed(cause, path=self._name, remedy="config_with_modules") from None


def _usual_name(verb: Verb) -> bytes:
    return (
        verb.name.partition(b" ")[0]
        if verb.signature is None
        else verb.signature.name.partition("|")[0].encode()
    )


def _flags_of(connection: Connection, name: bytes) -> list[bytes] | None:
    reply = connection.call("COMMAND", "INFO", name)
    return None if is_error(reply) or not reply or not reply[0] else list(reply[0][2])


class DelegatedReplay(Replay):
    """Each step gives the dataset and the step's commands to a new server as its AOF, and loads its dump.

    Only the share that `has_extras` takes over the server's function libraries and its modules' own data.
    Unless the history `is_altered` by skipping, a command that fails is a loss: it once succeeded.
    """

    def __init__(
        self, log: Log, server: RealServer, now_ms: int, *, has_extras: bool, is_altered: bool
    ) -> None:
        super().__init__(log, now_ms=now_ms)
        self._server, self._has_extras, self._is_altered = server, has_extras, is_altered
        self._waiting, self._first, self._selected = Spool(), Place(0, 0), -1
        self._highest_db = 0
        self._is_stale = has_extras  # The server may write its modules' own data in a newer version.

    def run_to(self, place: Place) -> None:
        super().run_to(place)
        self._catch_up()

    def _begin(self, index: int) -> None:
        if self.log.parts[index].has_preamble and self._selected >= 0:
            self._catch_up()
        super()._begin(index)

    def _execute(self, scanner: Scanner) -> None:
        for argv in scanner:
            verb, signature = scanner.verb, scanner.verb.signature
            name = signature.name if signature else ""
            if verb.is_skipped:
                self._skip(scanner)
            elif signature and not signature.accepts(len(argv)):
                raise wrong_arity(verb.name, self.log.parts[self._part].shown_name, scanner.start)
            elif name in REACHES and REACHES[name].action == "drop slots":  # Only a cluster node runs these.
                self._catch_up()
                self.apply(scanner.db, name.partition("|")[0], argv, self.producer)
            elif is_beyond_us(signature) or command_to_run(verb.name, signature):
                self._server.require(verb)
                self._queue(scanner, name, [_usual_name(verb), *argv[1:]])

    def _queue(self, scanner: Scanner, name: str, argv: list[bytes]) -> None:
        if self._selected < 0:
            self._first = Place(self._part, scanner.start)
        if scanner.db != self._selected:
            self._selected = scanner.db
            write_commands(self._waiting, [(b"SELECT", scanner.db)])
        self._highest_db = max(self._highest_db, scanner.db, *named_databases(name, argv))
        for at in reversed(cas_positions(argv)) if name == "vadd" else ():
            del argv[at]
        if name == "hpersist":  # A server that loads ignores it for a field whose deadline has passed.
            write_commands(self._waiting, [(b"HPEXPIREAT", argv[1], _DISTANT_MS, b"XX", *argv[2:])])
        write_commands(self._waiting, [tuple(argv)])
        self._is_stale = True

    def _catch_up(self) -> None:
        if not self._is_stale:
            return
        self.database(self._highest_db)
        with self._server.directory() as data:
            self._write_log(data / "appendonly.aof")
            on_line = partial(_count_failure, failures := Counter[tuple[bytes, bytes]]())
            with self._server.started(data, self.database_count, on_line) as connection:
                connection.require("SAVE")
            self._note_failures(failures)
            self.clear()
            with open_input(data / "dump.rdb") as saved:
                self.load(Reader(saved))
        if not self._has_extras:
            self.module_data = []
        self._is_stale, self._selected = False, -1

    def _write_log(self, path: Path) -> None:
        adapter = Adapter(self._server.target, Ledger(), self._server.modules)
        with path.open("wb") as file:
            writer = Writer(file.write, adapter, created_at_ms=None)
            try:
                writer.add_all(self.extras)
                out = writer.sink_for(0)
                for _ in self.write_keys(lambda data: out.write(bytes(data)), adapter):
                    pass
                if adapter.ledger.losses:
                    raise WouldLose(adapter.target.name, adapter.ledger.losses)
            except WouldLose as refusal:
                lacking = "; ".join(loss.description for loss in refusal.losses)
                cause = f"the scratch server cannot hold the keys that it must be given: {lacking}"
                raise ServerFailed(cause, remedy="config_with_modules") from None
            writer.finish()
            write_commands(
                self._waiting, [_STOP_EXPIRY, *[_PAUSE_WRITES] * (adapter.target.release >= (6, 2))]
            )
            file.writelines(chunks_of(self._waiting.finish()))

    def _note_failures(self, failures: Counter[tuple[bytes, bytes]]) -> None:
        for (name, text), count in failures.items():
            error = ReplyError.of_line(text if re.match(rb"[A-Z]+ ", text) else b"ERR " + text)
            message = harmless_failure(name, error)
            if (
                self._is_altered
                or _LOGGED_FAILURE in text.lower()
                or name.decode("latin-1").lower() in SCRIPTS
            ):
                self.failures.append(Failure(self._first, 0, [], f"{message}, in a command from there on"))
                self.failure_count += count
            else:
                self.ledger.add([Loss("rejected_commands", None, count, [name + b": " + text])])


def _count_failure(failures: Counter[tuple[bytes, bytes]], line: bytes) -> None:
    """A server that loads an AOF names a command that failed only in its log, and goes on."""
    if found := _FAILED.search(line):
        failures[found["name"].upper(), found["error"].removeprefix(b"-")] += 1


class RoughReplay(Replay):
    """Gets TTLs right without a server, by letting a string stand in for whatever a module would store."""

    def handling(self, scanner: Scanner) -> Any:
        is_foreign = not scanner.verb.is_skipped and is_beyond_us(scanner.verb.signature)
        return self._stand_in if is_foreign else super().handling(scanner)

    def _stand_in(self, scanner: Scanner) -> None:
        for key in scanner.written_keys():
            self.apply(scanner.db, "setnx", [b"SETNX", key, b""], None)
