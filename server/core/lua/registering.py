"""Runs a function library's top level, which may do nothing but register its functions."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from rdbkit.rdb.functions import FLAGS, Registration
from server.core._dispatch import Caller
from server.core.lua.sandbox import Sandbox
from server.core.lua.values import ScriptError, Value, entries, type_of
from server.core.replies import Reply, ReplyError

NAME_RULE = (
    "names can only contain letters, numbers, or underscores(_) and must be at least one character long"
)

_MOST_LOOKS = 20_000  # This is about 50 million instructions.
_MOST_PROCESSOR_SECONDS = 1  # A library call can do far more work between two checks.
_SETTINGS = {b"function_name": "string", b"callback": "function", b"description": "string", b"flags": "table"}


class Registered(NamedTuple):
    registration: Registration
    callback: Value


class _Registrar:
    resp3 = is_replayed = False
    usual_session: Caller | None = None

    def __init__(self) -> None:
        self.found: dict[bytes, Registered] = {}
        self.is_overdue, self._looks, self._deadline = False, 0, time.thread_time() + _MOST_PROCESSOR_SECONDS

    def must_stop(self) -> bool:
        self._looks += 1
        self.is_overdue = self._looks > _MOST_LOOKS or time.thread_time() > self._deadline
        return self.is_overdue

    def reply_to(self, argv: list[bytes] | None) -> Reply:
        raise ScriptError("redis.call and redis.pcall cannot be called here")

    def function(self, name: str) -> Callable[..., Value] | None:
        return self._register if name == "register_function" else None

    def _register(self, *arguments: Value) -> tuple[()]:
        is_named = len(arguments) == 1 and type_of(arguments[0]) == "table"
        if not is_named and len(arguments) != 2:
            raise ScriptError("wrong number of arguments to redis.register_function")
        given = entries(arguments[0]) if is_named else dict(zip(_SETTINGS, arguments, strict=False))
        if not {b"function_name", b"callback"} <= given.keys() <= _SETTINGS.keys():
            raise ScriptError("redis.register_function takes function_name, callback, flags and description")
        for setting, value in given.items():
            if type_of(value) != _SETTINGS[setting]:
                raise ScriptError(
                    f"{setting.decode()} given to redis.register_function must be a {_SETTINGS[setting]}"
                )
        name, flags = given[b"function_name"], entries(given[b"flags"]).values() if b"flags" in given else ()
        chosen = {flag.lower() if type(flag) is bytes else b"" for flag in flags}
        if not chosen <= {*FLAGS}:
            raise ScriptError("unknown flag given")
        if not re.fullmatch(rb"\w+", name):
            raise ScriptError(f"Function {NAME_RULE}")
        if name.lower() in self.found:
            raise ScriptError("Function already exists in the library")
        registration = Registration(
            name, given.get(b"description"), [flag for flag in FLAGS if flag in chosen]
        )
        self.found[name.lower()] = Registered(registration, given[b"callback"])
        return ()


def registered_by(source: bytes, sandbox: Sandbox) -> dict[bytes, Registered]:
    """Returns the functions by their lower-case names, or raises ReplyError."""
    try:
        body = sandbox.compile(b"\n" + source.partition(b"\n")[2], b"user_function")
    except ScriptError as error:
        raise ReplyError(b"Error compiling function: " + error.args[0]) from None
    problem = sandbox.run(registrar := _Registrar(), body, (), (), is_function=True).problem
    if problem is not None:
        cause = b"FUNCTION LOAD timeout" if registrar.is_overdue else problem
        raise ReplyError(b"Error registering functions: " + cause)
    if not registrar.found:
        raise ReplyError("No functions registered")
    return registrar.found
