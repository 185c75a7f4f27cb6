"""Runs a script or a function: checks the commands that it calls, and converts its result."""

from collections.abc import Callable, Collection, Sequence

from server.core._dispatch import Caller, Command
from server.core.lua.sandbox import Sandbox
from server.core.lua.values import ScriptError, Value, string_of
from server.core.registry import BY_SPELLING, find_command, may_be_in_log
from server.core.replies import Block, Reply, ReplyError, out_of_memory
from server.core.session import Session
from server.core.state import ScriptStatus

_EVERYWHERE = 3
_NO_ARGUMENTS = "Please specify at least one argument for this redis lib call"
_NOT_STRINGS = "Lua redis lib command arguments must be strings or integers"
# Servers that logged whole scripts sorted the replies of these commands, so that replicas saw the same order.
_UNORDERED = frozenset({"smembers", "sinter", "sunion", "sdiff", "hkeys", "hvals", "keys"})


class RunningScript(ScriptStatus):
    """`flags` is None for a script without a shebang line."""

    session: Session
    _latest_error: bytes | None = None

    def __init__(
        self, c: Session, sandbox: Sandbox, name: bytes, flags: Collection[bytes] | None, *, only_reads: bool
    ) -> None:
        super().__init__(c, name)
        if c.is_restricted:
            c.admit_script(flags)
        self._sandbox = sandbox
        self._only_reads = only_reads or b"no-writes" in (flags or ())
        self._is_out_of_memory = c.engine.evictor.is_over and b"allow-oom" not in (flags or ())
        self.resp3, self.is_replayed = False, c.is_replaying
        is_unusual = self._only_reads or self._is_out_of_memory or self.is_replayed
        self.usual_session: Caller | None = None if is_unusual else c
        if flags is not None and b"no-writes" not in flags and not c.is_replaying:
            if only_reads:
                raise ReplyError("Can not execute a script with write flag using *_ro command.")
            c.engine.refuse_writes()
            if self._is_out_of_memory:
                raise out_of_memory()

    def run(self, body: Value, keys: Sequence[bytes], arguments: Sequence[bytes], *, lines: int) -> Reply:
        """The script's commands are logged as one transaction, in place of the script."""
        c, engine, sandbox = self.session, self.session.engine, self._sandbox
        db, resp3, queue = c.db, c.resp3, c.queue
        engine.running, self.is_caller_resp3, c.resp3, c.queue = self, resp3, False, queue or []
        if c.is_replaying:
            sandbox.seed(0)
        try:
            value, problem, line = sandbox.run(self, body, keys, arguments, is_function=self.is_function)
        finally:
            engine.running, engine.is_logged, c.db, c.resp3, c.queue = None, True, db, resp3, queue
        try:
            if problem is None and self.stop_reason is None:
                reply = sandbox.as_reply(value, resp3=self.resp3)
                if type(reply) is ReplyError:
                    reply.is_counted = reply.line == self._latest_error
                return reply
        except ScriptError as error:
            problem = b"ERR " + error.args[0].encode()
        problem = self.stop_reason.line if self.stop_reason else problem or b""
        kind, line = (
            b"user_function" if self.is_function else b"user_script",
            line or (1 if lines == 1 else 0),
        )
        where = b", on @%b:%d" % (kind, line) if line else b""
        failure = ReplyError.of_line(b"%b script: %b%b." % (problem, self.name, where))
        failure.is_counted = problem == self._latest_error
        raise failure

    def note_error(self, error: ReplyError) -> None:
        self._latest_error = error.line
        self.session.engine.note_error(error)

    def must_stop(self) -> bool:
        if self.stop_reason is None and (watchdog := self.session.engine.watchdog) is not None:
            watchdog(self)
        return self.stop_reason is not None

    def function(self, name: str) -> Callable[..., Value] | None:
        return getattr(self, f"_redis_{name}", None)

    def _redis_setresp(self, version: Value) -> tuple[()]:
        if version not in (2, 3):
            raise ScriptError("RESP version must be 2 or 3.")
        self.resp3 = self.session.resp3 = version == 3
        return ()

    def _redis_set_repl(self, where: Value) -> tuple[()]:
        if where != _EVERYWHERE:
            raise ScriptError(
                "rdbserver logs and replicates every write, so redis.set_repl takes only REPL_ALL"
            )
        return ()

    def _redis_replicate_commands(self) -> bool:
        return True

    def _redis_acl_check_cmd(self, *words: Value) -> bool:
        if not words:
            raise ScriptError(_NO_ARGUMENTS)
        argv = [string_of(word, number, "acl_check_cmd") for number, word in enumerate(words, 1)]
        try:
            command = find_command(argv)
        except ReplyError:
            raise ScriptError("Invalid command passed to redis.acl_check_cmd()") from None
        if not command.signature.accepts(len(argv)):
            raise ScriptError("Wrong number of args for redis.acl_check_cmd()")
        return self.session.may_run(command, argv)

    def reply_to(self, argv: list[bytes] | None) -> Reply:
        c = self.session
        if self.stop_reason is not None:
            return ReplyError.of_line(self.stop_reason.line)
        if not argv:
            return ReplyError(_NOT_STRINGS if argv is None else _NO_ARGUMENTS)
        if self.is_replayed and argv[0].lower() in (b"publish", b"spublish"):
            return 0
        try:
            command = self._admitted(argv)
        except ReplyError as error:
            return error.with_traceback(None)
        self.has_written |= command.writes
        reply = c.engine.call(c, command, argv)
        if self.is_replayed and command.name in _UNORDERED and type(reply) is not ReplyError:
            return sorted(reply)
        return reply.otherwise if type(reply) is Block else reply

    def _admitted(self, argv: Sequence[bytes]) -> Command:
        c = self.session
        try:
            command = BY_SPELLING.get(argv[0]) or find_command(argv)
        except ReplyError:
            command = None
        if self.is_replayed and (command is None or not may_be_in_log(command.signature)):
            self.stop_reason = ReplyError(b"unknown command in a script: " + argv[0][:100])
            raise ReplyError.of_line(self.stop_reason.line)
        if command is None:
            raise ReplyError("Unknown Redis command called from script")
        if not command.signature.accepts(len(argv)):
            raise ReplyError("Wrong number of args calling Redis command from script")
        if not command.suits_scripts:
            raise ReplyError("This Redis command is not allowed from script")
        if self._only_reads and (command.writes or command.name in ("publish", "spublish", "pfcount")):
            raise ReplyError("Write commands are not allowed from read-only scripts.")
        if c.is_restricted:
            c.admit(command, argv)
        if command.writes and not self.is_replayed:
            c.engine.refuse_writes()
            if self._is_out_of_memory and command.needs_memory and not self.has_written:
                raise out_of_memory()
        return command
