"""Decides what runs for a command from an AOF or from a primary, so that replay and replicas agree."""

from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.protocol.signatures import Signature
from rdbkit.text import printable
from server.core._dispatch import Command
from server.core.registry import COMMANDS, may_be_in_log
from server.core.replies import ReplyError

NO_SUCH_DATABASE = b"ERR DB index is out of range"
RUNAWAY_SCRIPT = "it was still running after"

# SETSLOT and SYNCSLOTS only mark a migration, whose writes and deletions are logged too.
_WITHOUT_EFFECT = ("ping", "publish", "spublish", "replconf", "cluster|setslot", "cluster|syncslots")
# After one of these errors, the data is not what the server that logged the command had.
_NOT_UNDERSTOOD = (
    *(b"ERR syntax error", b"ERR unknown", b"ERR wrong number", b"ERR internal error", b"ERR rdbserver does"),
    *(b"ERR Bad data format", b"ERR DUMP payload", b"ERR Invalid stream ID", b"ERR Unsupported"),
    *(b"NOSCRIPT", b"ERR not enough memory", b"ERR Error registering", NO_SUCH_DATABASE),
    f"ERR {RUNAWAY_SCRIPT}".encode(),
)


def command_to_run(spelling: bytes, signature: Signature | None) -> Command | None:
    """Returns None for a command that changes no data. Raises UnknownCommand for one that must not run."""
    if signature is None:
        raise UnknownCommand(spelling, "is unknown")
    if signature.name in _WITHOUT_EFFECT:
        return None
    if signature.name not in COMMANDS:
        raise UnknownCommand(spelling, "is not one that rdbkit can run")
    if not may_be_in_log(signature):
        raise UnknownCommand(spelling, "is not allowed in an AOF")
    return COMMANDS[signature.name]


def is_beyond_us(signature: Signature | None) -> bool:
    """Says whether only a real server can run the command. One that no AOF may hold is simply refused."""
    if signature is None:
        return True
    return "write" in signature.flags and not (
        signature.name in COMMANDS or signature.name.startswith("cluster|")
    )


def harmless_failure(spelling: bytes, error: ReplyError) -> str:
    """Returns the text of an error that servers ignore. Raises UnknownCommand if a write would be lost."""
    message = printable(error.line[:200])
    if error.line.startswith(_NOT_UNDERSTOOD):
        raise UnknownCommand(spelling, f"cannot be replayed: {message}")
    return message
