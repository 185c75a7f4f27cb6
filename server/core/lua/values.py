"""Handles Lua values in Python. Only bytes, numbers, booleans, nil and Lua objects pass between the two."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from lupa import lua51

Value: TypeAlias = Any

MAX_DEPTH = 200  # This limits the nesting of tables.
NODE_BYTES = 32  # A converted value counts as this much, besides its text.

_TYPE_NAMES = {type(None): "nil", bool: "boolean", int: "number", float: "number", bytes: "string"}
_NODES_BETWEEN_CHECKS = 1024


class ScriptError(Exception):
    """A library function raises this error in the script. Its argument is a message or a table."""


class Budget:
    """Limits a conversion. A small table can expand to a huge tree by holding another table twice."""

    def __init__(self, limit_bytes: int, must_stop: Callable[[], bool]) -> None:
        self._left, self._must_stop, self._nodes = limit_bytes, must_stop, 0

    def spend(self, value: Value) -> None:
        self._left -= NODE_BYTES + (len(value) if type(value) is bytes else 0)
        if self._left < 0:
            raise ScriptError("not enough memory")
        self._nodes += 1
        if not self._nodes % _NODES_BETWEEN_CHECKS and self._must_stop():
            raise ScriptError("stopped")


class Bridge:
    """Creates Lua tables. `null` is cjson.null."""

    def __init__(self, runtime: Any, must_stop: Callable[[], bool]) -> None:
        self._runtime, self._must_stop = runtime, must_stop
        self.null: Value = None
        self.limit_bytes = 0

    def table(self, contents: Iterable[Value] | Mapping[Value, Value]) -> Value:
        return self._runtime.table_from(contents)

    def budget(self) -> Budget:
        return Budget(self.limit_bytes, self._must_stop)


def type_of(value: Value) -> str:
    return _TYPE_NAMES.get(type(value)) or str(lua51.lua_type(value))


def entries(table: Value) -> dict[Value, Value]:
    """Ignores the table's metatable, so that none of the script's code runs."""
    return dict(table.items())


def number_of(value: Value, position: int, name: str) -> float:
    try:
        if type(value) in (int, float):
            return float(value)
        if type(value) is bytes:
            return float.fromhex(value.decode()) if b"x" in value.lower() else float(value)
    except ValueError:
        pass
    raise ScriptError(f"bad argument #{position} to '{name}' (number expected, got {type_of(value)})")


def string_of(value: Value, position: int, name: str) -> bytes:
    if type(value) is bytes:
        return value
    if type(value) in (int, float):
        return b"%.14g" % value
    raise ScriptError(f"bad argument #{position} to '{name}' (string expected, got {type_of(value)})")
