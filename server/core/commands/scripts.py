"""Implements EVAL, FCALL and SCRIPT."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from server.core.arguments import integer
from server.core.commands.databases import is_flush_mode
from server.core.lua.scripts import Script, declared_flags
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError
from server.core.session import Session

if TYPE_CHECKING:
    from server.core.script_runner import RunningScript


def _split(
    count: bytes, words: Sequence[bytes], complaint: str = "value is not an integer or out of range"
) -> tuple[Sequence[bytes], Sequence[bytes]]:
    if (keys := integer(count, complaint)) > len(words):
        raise ReplyError("Number of keys can't be greater than number of args")
    if keys < 0:
        raise ReplyError("Number of keys can't be negative")
    return words[:keys], words[keys:]


@cache
def _runner() -> "type[RunningScript]":
    """Lua is imported only when the first script runs."""
    from server.core.script_runner import RunningScript

    return RunningScript


def _register(suffix: str) -> None:
    only_reads = bool(suffix)

    def run(c: Session, script: Script, keys: Sequence[bytes], arguments: Sequence[bytes]) -> Reply:
        running = _runner()(c, c.engine.scripts.sandbox, script.name, script.flags, only_reads=only_reads)
        return running.run(script.body, keys, arguments, lines=script.lines)

    @command(f"eval{suffix}")
    def eval_(c: Session, source: bytes, count: bytes, *words: bytes) -> Reply:
        keys, arguments = _split(count, words)
        return run(c, c.engine.scripts.add(source, is_kept=c.is_replaying), keys, arguments)

    @command(f"evalsha{suffix}")
    def evalsha(c: Session, name: bytes, count: bytes, *words: bytes) -> Reply:
        keys, arguments = _split(count, words)
        if (script := c.engine.scripts.used(name.lower())) is None:
            raise ReplyError("No matching script. Please use EVAL.", "NOSCRIPT")
        return run(c, script, keys, arguments)

    @command(f"fcall{suffix}")
    def fcall(c: Session, name: bytes, count: bytes, *words: bytes) -> Reply:
        if (found := c.engine.scripts.function(c.engine.libraries, name.lower())) is None:
            raise ReplyError("Function not found")
        keys, arguments = _split(count, words, "Bad number of keys provided")
        (own_name, _, flags), callback = found
        running = _runner()(c, c.engine.scripts.sandbox, own_name, flags, only_reads=only_reads)
        running.is_function, running.argv = True, [f"fcall{suffix}".encode(), name, count, *words]
        return running.run(callback, keys, arguments, lines=0)


_register("")
_register("_ro")


def declares_no_writes(c: Session, name: str, script: bytes) -> bool:
    """`script` is the first argument of EVAL, EVALSHA or FCALL. Raises ReplyError for a wrong shebang."""
    if name == "eval":
        return script.startswith(b"#!") and b"no-writes" in declared_flags(script)
    if name == "evalsha":
        found = c.engine.scripts.get(script.lower())
        return found is not None and b"no-writes" in (found.flags or ())
    functions = (each for library in c.engine.libraries.values() for each in library.functions)
    return any(each.name.lower() == script.lower() and b"no-writes" in each.flags for each in functions)


@command("script|load")
def script_load(c: Session, source: bytes) -> Reply:
    return c.engine.scripts.add(source, is_kept=True).name


@command("script|exists")
def script_exists(c: Session, *names: bytes) -> Reply:
    return [name.lower() in c.engine.scripts for name in names]


@command("script|flush")
def script_flush(c: Session, *mode: bytes) -> Reply:
    if not is_flush_mode(mode):
        raise ReplyError("SCRIPT FLUSH only support SYNC|ASYNC option")
    c.engine.scripts.clear()
    return OK


def busy_error(*, is_function: bool) -> ReplyError:
    kill = "FUNCTION KILL" if is_function else "SCRIPT KILL"
    return ReplyError(f"Redis is busy running a script. You can only call {kill} or SHUTDOWN NOSAVE.", "BUSY")


def _kill(c: Session, *, is_function: bool) -> Reply:
    if (running := c.engine.running) is None:
        raise ReplyError("No scripts in execution right now.", "NOTBUSY")
    if running.has_written:
        cause = "The script has written already, and half of it would stay. Wait, or use SHUTDOWN NOSAVE."
        raise ReplyError(cause, "UNKILLABLE")
    if running.is_function != is_function:
        raise busy_error(is_function=running.is_function)
    running.stop_reason = ReplyError("Script killed by user with SCRIPT KILL...")
    return OK


@command("script|kill")
def script_kill(c: Session) -> Reply:
    return _kill(c, is_function=False)


@command("function|kill")
def function_kill(c: Session) -> Reply:
    return _kill(c, is_function=True)
