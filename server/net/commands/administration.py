"""Implements TIME, SLOWLOG, MODULE and LOLWUT."""

from itertools import islice

from rdbkit.version import VERSION
from server.core.arguments import bounded, integer
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Verbatim, bad_subcommand
from server.net.client import Client
from server.net.commands.connection import REDIS_VERSION


@command("time")
def time_(c: Client) -> Reply:
    return [b"%d" % part for part in divmod(c.server.time_microseconds, 1_000_000)]


@command("slowlog|get")
def slowlog_get(c: Client, count: bytes = b"10", *more: bytes) -> Reply:
    if more:
        raise bad_subcommand("slowlog", b"GET")
    wanted = bounded(count, -1, complaint="count should be greater than or equal to -1")
    return list(islice(c.server.statistics.slowlog, None if wanted < 0 else wanted))


@command("slowlog|len")
def slowlog_len(c: Client) -> Reply:
    return len(c.server.statistics.slowlog)


@command("slowlog|reset")
def slowlog_reset(c: Client) -> Reply:
    c.server.statistics.slowlog.clear()
    return OK


def require_enabled(c: Client, name: str) -> None:
    if not c.may_use(setting := f"enable-{name}-command"):
        raise ReplyError(
            f'{name.upper()} command not allowed. If the {setting} option is set to "local", you can run it '
            "from a local connection, otherwise you need to set this option in the configuration file, and "
            "then restart the server."
        )


@command("module|list")
def module_list(_: Client) -> Reply:
    return []


@command("module|load", "module|loadex")
def module_load(c: Client, *_: bytes) -> Reply:
    require_enabled(c, "module")
    raise ReplyError("rdbserver cannot load modules")


@command("module|unload")
def module_unload(c: Client, _: bytes) -> Reply:
    require_enabled(c, "module")
    raise ReplyError("Error unloading module: no such module with that name")


@command("lolwut")
def lolwut(_: Client, *arguments: bytes) -> Reply:
    """Draws nothing, as Redis does for a version that has no picture."""
    if len(arguments) > 1 and arguments[0].lower() == b"version":
        integer(arguments[1])
    return Verbatim(f"rdbserver {VERSION}, Redis ver. {REDIS_VERSION}\n".encode())
