"""Decides whether a command runs, is queued or is refused. _dispatch.pyx handles the usual case itself."""

import logging
from collections.abc import Sequence

from server.core._dispatch import Command
from server.core.commands.failed_writes import account_for
from server.core.keyspace.database import Trace
from server.core.registry import find_command
from server.core.replies import Reply, ReplyError, Status, out_of_memory, wrong_arity
from server.core.session import Session
from server.core.state import EngineState
from server.core.types.base import STRING_OVERHEAD

QUEUED = Status(b"QUEUED")
_NEVER_QUEUED = frozenset({"exec", "discard", "multi", "watch", "quit", "reset"})
_REDIRECTIONS = ("MOVED", "ASK", "TRYAGAIN", "CROSSSLOT", "CLUSTERDOWN")  # EXEC gives these as they are.

log = logging.getLogger("rdbserver")


class Engine(EngineState):
    def run_observed(self, command: Command, session: Session, argv: Sequence[bytes]) -> Reply:
        for observer in self.observers or ():
            observer.before(session, command, argv)
        outer, self.shared.trace = self.shared.trace, (trace := Trace())
        try:
            return command.handler(session, *argv[command.words :])
        finally:
            self.shared.trace = outer
            for observer in self.observers or ():
                observer.after(session, command, argv, trace)

    def execute_with_checks(self, session: Session, argv: Sequence[bytes]) -> Reply:
        session.last_command = None
        try:
            session.last_command = command = find_command(argv)
            if not command.signature.accepts(len(argv)):
                raise wrong_arity(command.name)
            self._admit(session, command, argv)
        except ReplyError as error:
            return self.reject(session, session.last_command, error.with_traceback(None))
        if session.queue is None or command.name in _NEVER_QUEUED:
            return self.call(session, command, argv)
        if session.queue_is_spoiled:
            return QUEUED
        session.queue.append((command, argv))
        session.queued_bytes += sum(map(len, argv)) + STRING_OVERHEAD * (len(argv) + 4)
        return QUEUED

    def failure(
        self, session: Session, command: Command, argv: Sequence[bytes], error: Exception
    ) -> ReplyError:
        command.failed += 1
        if isinstance(error, ReplyError):
            return error.with_traceback(None)  # The traceback would keep the arguments alive in a cycle.
        if isinstance(error, MemoryError) and not self.shared.expires:  # A replay cannot go on without it.
            raise error
        account_for(session, command, argv, error)
        log.error("%s failed unexpectedly", command.name.upper(), exc_info=error)
        return ReplyError(
            f"internal error in '{command.name}' ({type(error).__name__}); see the server's log"
        )

    def _admit(self, session: Session, command: Command, argv: Sequence[bytes]) -> None:
        session.admit(command, argv)
        queue = session.queue
        if queue is not None and "no_multi" in command.signature.flags:
            raise ReplyError("Command not allowed inside a transaction")
        if command.writes or (command.name == "exec" and any(queued.writes for queued, _ in queue or ())):
            self.refuse_writes()
        if self.evictor.is_over and not self.evictor.make_room():
            needs_memory = command.needs_memory
            if queue is not None and command.name == "exec":
                needs_memory = any(queued.needs_memory for queued, _ in queue)
            elif queue is not None:  # The queue itself takes memory.
                needs_memory = command.name not in ("discard", "quit", "reset")
            if needs_memory:
                raise out_of_memory()

    def reject(self, session: Session, command: Command | None, error: ReplyError) -> ReplyError:
        session.queue_is_spoiled = session.queue is not None
        if command is None:
            return error
        command.rejected += 1
        if command.name != "exec":
            return error
        session.end_transaction()
        if error.code in _REDIRECTIONS:
            return error
        return ReplyError(
            b"Transaction discarded because of: " + error.line.removeprefix(b"ERR "), "EXECABORT"
        )
