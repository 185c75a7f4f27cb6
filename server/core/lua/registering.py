"""Runs a function library's top level, which may do nothing but register its functions."""

import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rdbkit.rdb.functions import FLAGS, Registration
from server.core._dispatch import Caller
from server.core.lua.sandbox import Sandbox
from server.core.lua.values import Bridge, ScriptError, Value, entries, string_of, type_of
from server.core.replies import Reply, ReplyError

NAME_RULE = (
    "names can only contain letters, numbers, or underscores(_) and must be at least one character long"
)

_MOST_LOOKS = 20_000  # This is about 50 million instructions.
_MOST_PROCESSOR_SECONDS = 1  # A library call can do far more work between two checks.
_REGISTER = "redis.register_function"
_SETTINGS = {b"function_name": "string", b"callback": "function", b"description": "string", b"flags": "table"}


class Registered(NamedTuple):
    registration: Registration
    callback: Value


class _Registrar:
    resp3 = is_replayed = False
    usual_session: Caller | None = None

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self.found: dict[bytes, Registered] = {}
        self.is_overdue, self._looks, self._deadline = False, 0, time.thread_time() + _MOST_PROCESSOR_SECONDS

    def must_stop(self) -> bool:
        self._looks += 1
        self.is_overdue = self._looks > _MOST_LOOKS or time.thread_time() > self._deadline
        return self.is_overdue

    def reply_to(self, argv: list[bytes] | None) -> Reply:
        raise ScriptError("redis.call and redis.pcall cannot be called here")

    def note_error(self, error: ReplyError) -> None:
        """A library that is being loaded runs no command."""

    def function(self, name: str) -> Callable[..., Value] | None:
        return self._register if name == "register_function" else None

    def _register(self, *arguments: Value) -> tuple[()]:
        try:
            self._add(_named(arguments[0]) if len(arguments) == 1 else _positional(arguments))
        except ScriptError as error:  # As a table, the error gets no line number.
            raise ScriptError(self._bridge.table({b"err": b"ERR " + error.args[0].encode()})) from None
        return ()

    def _add(self, given: dict[bytes, Value]) -> None:
        name, flags = given[b"function_name"], entries(given[b"flags"]).values() if b"flags" in given else ()
        chosen = {flag.lower() if type(flag) is bytes else b"" for flag in flags}
        if not chosen <= {*FLAGS}:
            raise ScriptError("unknown flag given")
        if not re.fullmatch(rb"\w+", name):
            raise ScriptError(f"Library {NAME_RULE}")
        if name.lower() in self.found:
            raise ScriptError("Function already exists in the library")
        registration = Registration(
            name, given.get(b"description"), [flag for flag in FLAGS if flag in chosen]
        )
        self.found[name.lower()] = Registered(registration, given[b"callback"])


def _positional(arguments: Sequence[Value]) -> dict[bytes, Value]:
    if len(arguments) != 2:
        raise ScriptError(f"wrong number of arguments to {_REGISTER}")
    return {
        b"function_name": _checked(arguments[0], "string", "first argument to"),
        b"callback": _checked(arguments[1], "function", "second argument to"),
    }


def _named(table: Value) -> dict[bytes, Value]:
    if type_of(table) != "table":
        rule = "is only applicable to Lua table (representing named arguments)."
        raise ScriptError(f"calling {_REGISTER} with a single argument {rule}")
    given = {}
    for key, value in entries(table).items():
        if (setting := key.lower() if type(key) is bytes else b"") not in _SETTINGS:
            raise ScriptError(f"unknown argument given to {_REGISTER}")
        if setting == b"flags" and type_of(value) != "table":
            raise ScriptError(f"flags argument to {_REGISTER} must be a table representing function flags")
        given[setting] = _checked(value, _SETTINGS[setting], f"{setting.decode()} argument given to")
    for setting in (b"function_name", b"callback"):
        if setting not in given:
            raise ScriptError(f"{_REGISTER} must get a {setting.decode().replace('_', ' ')} argument")
    return given


def _checked(value: Value, kind: str, which: str) -> Value:
    if kind == "string" and type_of(value) == "number":
        return string_of(value, 1, _REGISTER)
    if type_of(value) != kind:
        raise ScriptError(f"{which} {_REGISTER} must be a {kind}")
    return value


def registered_by(source: bytes, sandbox: Sandbox, *, is_new: bool = False) -> dict[bytes, Registered]:
    """Returns the functions by their lower-case names, or raises ReplyError."""
    try:
        body = sandbox.compile(b"\n" + source.partition(b"\n")[2], b"user_function")
    except ScriptError as error:
        raise ReplyError(b"Error compiling function: " + error.args[0]) from None
    registrar = _Registrar(sandbox.bridge)
    problem = sandbox.load(registrar, body, is_new=is_new).problem
    if problem is not None:
        cause = b"FUNCTION LOAD timeout" if registrar.is_overdue else problem
        raise ReplyError(b"Error registering functions: " + cause)
    if not registrar.found:
        raise ReplyError("No functions registered")
    return registrar.found
