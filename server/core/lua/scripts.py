"""Holds the script cache, and creates the sandbox when the first script needs it."""

import hashlib
from typing import TYPE_CHECKING, Any, NamedTuple

from rdbkit.rdb.functions import FLAGS
from server.core.lua.libraries import DEFAULT_MEMORY_BYTES, Libraries
from server.core.replies import ReplyError, shown

if TYPE_CHECKING:
    from server.core.lua.registering import Registered
    from server.core.lua.sandbox import Sandbox


_MOST_EVALUATED = 500  # This limits scripts from EVAL. Those from SCRIPT LOAD all stay.


class Script(NamedTuple):
    name: bytes
    body: Any
    flags: list[bytes] | None
    lines: int


class Scripts(dict[bytes, Script]):
    def __init__(self) -> None:
        self.memory_limit = DEFAULT_MEMORY_BYTES
        self._sandbox: Sandbox | None = None
        self._evaluated: dict[bytes, None] = {}  # The least recently used script is first.
        self._libraries: dict[bytes, dict[bytes, Registered]] = {}  # The key is a library's source.

    @property
    def sandbox(self) -> "Sandbox":
        if self._sandbox is None:
            from server.core.lua.sandbox import Sandbox

            self._sandbox = Sandbox(self.memory_limit)
        self._sandbox.bridge.limit_bytes = self.memory_limit
        return self._sandbox

    @property
    def lua_bytes(self) -> int:
        return 0 if self._sandbox is None else self._sandbox.used_bytes

    def add(self, source: bytes, *, is_kept: bool) -> Script:
        name = hashlib.sha1(source).hexdigest().encode()
        if (script := self.used(name)) is None:
            script = self[name] = self._compiled(name, source)
            self._evaluated[name] = None
        if is_kept:
            self._evaluated.pop(name, None)
        elif len(self._evaluated) > _MOST_EVALUATED:
            del self[oldest := next(iter(self._evaluated))], self._evaluated[oldest]
        return script

    def used(self, name: bytes) -> Script | None:
        if name in self._evaluated:
            self._evaluated[name] = self._evaluated.pop(name)
        return self.get(name)

    def clear(self) -> None:
        super().clear()
        self._evaluated.clear()

    def function(self, libraries: Libraries, name: bytes) -> "Registered | None":
        """A library runs in the sandbox on its first call, and keeps its variables from then on."""
        from server.core.lua.registering import registered_by

        if (library := next((each for each in libraries.values() if name in each.names), None)) is None:
            return None
        if library.source not in self._libraries:
            present = {each.source for each in libraries.values()}
            self._libraries = {source: each for source, each in self._libraries.items() if source in present}
            self._libraries[library.source] = registered_by(library.source, self.sandbox)
        return self._libraries[library.source].get(name)

    def _compiled(self, name: bytes, source: bytes) -> Script:
        from server.core.lua.values import ScriptError

        flags = declared_flags(source) if source.startswith(b"#!") else None
        try:
            body = self.sandbox.compile(source if flags is None else b"--" + source, b"user_script")
        except ScriptError as error:
            raise ReplyError(b"Error compiling script (new function): " + error.args[0]) from None
        return Script(name, body, flags, source.count(b"\n") + 1)


def declared_flags(source: bytes) -> list[bytes]:
    first_line, newline, _ = source.partition(b"\n")
    if not newline:
        raise ReplyError("Invalid script shebang")
    engine, *options = first_line.split()
    if engine != b"#!lua":
        raise ReplyError(f"Unexpected engine in script shebang: {shown(engine)}")
    flags: list[bytes] = []
    for option in options:
        if not option.startswith(b"flags="):
            raise ReplyError(f"Unknown lua shebang option: {shown(option)}")
        flags += filter(None, option.removeprefix(b"flags=").split(b","))
    if unknown := [flag for flag in flags if flag not in FLAGS]:
        raise ReplyError(f"Unexpected flag in script shebang: {shown(unknown[0])}")
    return flags
