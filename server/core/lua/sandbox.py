"""Limits the memory and the time of one Lua state. prelude.lua decides what a script can reach."""

import hashlib
import logging
import random
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple, NoReturn, Protocol

from lupa import lua51

from server.core._dispatch import Caller
from server.core.lua import _meter, _strings, _tables, _unpacking
from server.core.lua._calls import Line
from server.core.lua._results import Result
from server.core.lua.binary import bit, structs
from server.core.lua.cjson import cjson
from server.core.lua.cmsgpack import cmsgpack
from server.core.lua.values import Bridge, ScriptError, Value, entries, number_of, string_of, type_of
from server.core.replies import Reply, ReplyError

log = logging.getLogger("rdbserver")

_CONSTANTS = {
    b"LOG_DEBUG": 0,
    b"LOG_VERBOSE": 1,
    b"LOG_NOTICE": 2,
    b"LOG_WARNING": 3,
    b"REPL_NONE": 0,
    b"REPL_AOF": 1,
    b"REPL_SLAVE": 2,
    b"REPL_REPLICA": 2,
    b"REPL_ALL": 3,
    b"REDIS_VERSION": b"7.4.0",
    b"REDIS_VERSION_NUM": 0x070400,
}
_LOG_LEVELS = (logging.DEBUG, 15, logging.INFO, logging.WARNING)
_LARGEST_DRAW = (1 << 31) - 1


class Guest(Protocol):
    """A guest is the script or the library that is running in a sandbox."""

    resp3: bool
    is_replayed: bool
    usual_session: Caller | None  # Its ordinary commands need no checks by `reply_to`.

    def must_stop(self) -> bool: ...

    def reply_to(self, argv: list[bytes] | None) -> Reply:
        """Runs a command. `argv` is None if a word of it is neither a string nor a number."""

    def note_error(self, error: ReplyError) -> None:
        """Is called with each error that a command gives."""

    def function(self, name: str) -> Callable[..., Value] | None:
        """Returns `redis.<name>`, for the functions that depend on what is running."""


class Outcome(NamedTuple):
    """`problem` is the text of an error reply."""

    value: Value
    problem: bytes | None
    line: int | None


class Sandbox:
    def __init__(self, limit_bytes: int) -> None:
        self._runtime = runtime = lua51.LuaRuntime(
            encoding=None,
            register_eval=False,
            register_builtins=False,
            unpack_returned_tuples=True,
            attribute_filter=_no_attributes,
            max_memory=0,
        )
        self._line, self._result = Line(), Result()
        _install_kernels(runtime, self._line, self._result)
        self.bridge = bridge = Bridge(runtime, self._must_stop)
        bridge.limit_bytes = limit_bytes
        self.seed(random.getrandbits(32))
        redis: dict[str, Callable[..., Value]] = {
            **{name: self._of_guest(name) for name in ("setresp", "register_function")},
            **{name: self._of_guest(name) for name in ("acl_check_cmd", "replicate_commands", "set_repl")},
            "error_reply": self._error_reply,
            "status_reply": lambda text: bridge.table({b"ok": string_of(text, 1, "status_reply")}),
            "sha1hex": lambda text: hashlib.sha1(string_of(text, 1, "sha1hex")).hexdigest().encode(),
            "log": _log,
            "debug": lambda *_: (),
            "breakpoint": lambda: False,
        }
        chance: dict[str, Callable[..., Value]] = {"random": self._random, "randomseed": self.seed}
        libraries = {"redis": redis, "math": chance, "bit": bit()}
        libraries |= {"cjson": cjson(bridge), "cmsgpack": cmsgpack(bridge), "struct": structs(bridge)}
        host = {
            b"lift": lambda: runtime.set_max_memory(0),
            b"restore": self._restore_limit,
            b"must_stop": self._must_stop,
            b"constants": bridge.table(_CONSTANTS),
            **{name.encode(): self._hosted(functions) for name, functions in libraries.items()},
        }
        prelude, host[b"make_cjson"] = (
            runtime.compile(files(__package__).joinpath(name).read_bytes(), name=b"=rdbserver")
            for name in ("prelude.lua", "cjson.lua")
        )
        made = prelude(bridge.table(host))
        self._compile, self._run, bridge.null, self._collect, self._give, self._set_loading = made

    @property
    def used_bytes(self) -> int:
        return int(self._runtime.get_memory_used())

    def compile(self, source: bytes, name: bytes) -> Value:
        """Raises ScriptError if the source does not compile."""
        compiled, problem = self._compile(source, b"@" + name)
        if compiled is None:
            raise ScriptError(problem)
        return compiled

    def run(
        self,
        guest: Guest,
        body: Value,
        keys: Sequence[bytes],
        arguments: Sequence[bytes],
        *,
        is_function: bool,
    ) -> Outcome:
        self._line.guest, self._line.ran_out_of_memory, table = guest, False, self.bridge.table
        try:
            succeeded, value, line = self._run(body, table(keys), table(arguments), is_function)
        except lua51.LuaError:  # The script was stopped, or left too little memory to finish.
            succeeded, value, line = False, b"not enough memory", None
        finally:
            self._line.guest = None
            self._runtime.set_max_memory(0)
        # Lua 5.1 does not collect at the limit, and what a failed script leaves is mostly garbage.
        if self._runtime.get_memory_used() > self.bridge.limit_bytes // (2 if succeeded else 8):
            self._collect()
        if self._line.ran_out_of_memory:  # A replay would take it for the script's own error, and go on.
            raise MemoryError
        return Outcome(value, None if succeeded else _error_text(value), line)

    def load(self, guest: Guest, top_level: Value, *, is_new: bool) -> Outcome:
        """Runs a library's top level. `is_new` says that a client has just sent the library."""
        self._set_loading(True, is_new)
        try:
            return self.run(guest, top_level, (), (), is_function=True)
        finally:
            self._set_loading(False, False)

    def as_reply(self, value: Value, *, resp3: bool) -> Reply:
        """Converts a script's result, or raises ScriptError."""
        self._result.resp3, self._result.bytes_left = resp3, self.bridge.limit_bytes
        self._give(value)
        return self._result.take()

    def seed(self, seed: Value) -> tuple[()]:
        self._state = (int(number_of(seed, 1, "randomseed")) & 0xFFFFFFFF) << 16 | 0x330E
        return ()

    def _must_stop(self) -> bool:
        line = self._line
        return line.guest is not None and (line.ran_out_of_memory or line.guest.must_stop())

    def _restore_limit(self) -> bool:
        """Returns whether the memory that was allocated without the limit fits within it."""
        self._runtime.set_max_memory(self.bridge.limit_bytes)
        return bool(self._runtime.get_memory_used() <= self.bridge.limit_bytes)

    def _random(self, *bounds: Value) -> float:
        """Uses POSIX's lrand48, so that a script in an old AOF gets the same numbers again."""
        self._state = (self._state * 0x5DEECE66D + 11) % (1 << 48)
        share = (self._state >> 17) % _LARGEST_DRAW / _LARGEST_DRAW
        if not bounds:
            return share
        lowest, highest = (int(number_of(each, 1, "random")) for each in (1, *bounds)[len(bounds) - 1 :])
        if lowest > highest:
            raise ScriptError(f"bad argument #{len(bounds)} to 'random' (interval is empty)")
        return float(int(share * (highest - lowest + 1)) + lowest)

    def _error_reply(self, given: Value) -> Value:
        text = string_of(given, 1, "error_reply").removeprefix(b"-").rstrip(b"\r\n")
        return self.bridge.table({b"err": text if b" " in text else b"ERR " + text})

    def _of_guest(self, name: str) -> Callable[..., Value]:
        def function(*arguments: Value) -> Value:
            if self._line.guest is None or (found := self._line.guest.function(name)) is None:
                raise ScriptError(f"redis.{name} cannot be called here")
            return found(*arguments)

        return function

    def _hosted(self, functions: Mapping[str, Callable[..., Value]]) -> Value:
        return self.bridge.table(
            {name.encode(): _answering(name, each, self._line) for name, each in functions.items()}
        )


def _install_kernels(runtime: lua51.LuaRuntime, line: Line, result: Result) -> None:
    """Adds our compiled functions. Lua reveals a thread's address only as text."""
    _thread, name = runtime.execute(
        "local thread = coroutine.create(function() end) return thread, tostring(thread)"
    )
    for kernel in (_meter, _strings, _tables, _unpacking, line, result):
        kernel.install(int(name.split()[-1], 16))


def _answering(name: str, function: Callable[..., Value], line: Line) -> Callable[..., tuple[Value, ...]]:
    """Wraps the function to return whether it succeeded, followed by its results or its error."""

    def answer(*arguments: Value) -> tuple[Value, ...]:
        try:
            result = function(*arguments)
        except ScriptError as error:
            return False, error.args[0].encode("latin-1", "replace") if type(
                error.args[0]
            ) is str else error.args[0]
        except MemoryError:
            line.ran_out_of_memory = True
            return False, b"not enough memory"
        except (TypeError, ValueError, OverflowError, RecursionError):
            return False, b"wrong number or type of arguments to '%b'" % name.encode()
        return (True, *result) if type(result) is tuple else (True, result)

    return answer


def _no_attributes(*_: object) -> NoReturn:
    raise AttributeError


def _log(level: Value, first: Value, *more: Value) -> tuple[()]:
    if (number := int(number_of(level, 1, "log"))) not in range(len(_LOG_LEVELS)):
        raise ScriptError("Invalid log level.")
    words = (string_of(each, 2, "log") for each in (first, *more) if type_of(each) in ("string", "number"))
    log.log(_LOG_LEVELS[number], "%s", b" ".join(words).decode(errors="backslashreplace"))
    return ()


def _error_text(problem: Value) -> bytes:
    if type_of(problem) == "table":
        text = entries(problem).get(b"err")
        return text if type(text) is bytes else b"ERR unknown error"
    is_text = type_of(problem) in ("string", "number")
    return b"ERR " + (string_of(problem, 1, "error") if is_text else type_of(problem).encode())
