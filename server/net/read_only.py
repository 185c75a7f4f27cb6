"""Says which commands a frozen server runs. A command that is added later is refused unless it only reads."""

from server.core._dispatch import Command
from server.core.commands.slots import no_cluster
from server.core.replies import ReplyError

# Each command that a script or a transaction runs is judged by itself.
_HARMLESS = frozenset(
    [
        *("auth", "echo", "hello", "ping", "quit", "reset", "select"),
        *("discard", "exec", "multi", "unwatch", "watch"),
        *("eval", "evalsha", "fcall", "script|exists", "script|kill", "script|load"),
        *(f"function|{word}" for word in ("dump", "kill", "list", "stats")),
        *(f"client|{word}" for word in ("getname", "id", "info", "list", "reply", "setinfo", "setname")),
        *("client|no-evict", "client|no-touch", "config|get", "slowlog|get", "slowlog|len"),
        *("acl|whoami", "info", "lastsave", "role", "time"),
        *("memory|doctor", "memory|stats", "module|list"),
        *(f"latency|{word}" for word in ("doctor", "graph", "histogram", "history", "latest")),
        *(f"{kind}{verb}" for kind in ("", "p", "s") for verb in ("subscribe", "unsubscribe")),
    ]
)
_OF_CLUSTERS = ("asking", "cluster", "readonly", "readwrite")  # Clients expect the usual error for these.
_HARMLESS_CONTAINERS = ("command", "pubsub")


def refuse_unless_harmless(command: Command) -> None:
    name = command.name
    if command.writes or name == "touch":
        raise ReplyError("You can't write against a read only snapshot.", "READONLY")
    container, _, word = name.partition("|")
    if container in _OF_CLUSTERS:
        raise no_cluster()
    if not (
        "readonly" in command.signature.flags
        or name in _HARMLESS
        or container in _HARMLESS_CONTAINERS
        or word == "help"
    ):
        raise ReplyError(f"this server only shows a snapshot, and does not run '{name}'")
