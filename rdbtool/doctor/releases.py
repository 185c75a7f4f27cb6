"""Finds the server's release and modules: from its binary, from a name, or from the files that it wrote."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from rdbkit.aof.manifest import read_manifest
from rdbkit.aof.opening import open_log
from rdbkit.client.connection import is_error
from rdbkit.errors import BadArgument, Error
from rdbkit.io.inputs import open_input
from rdbkit.rdb.module_builds import EVERY_MODULE, stated_by_server
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import LOSSLESS, TARGETS, Target, target_of_server
from rdbtool.doctor.leftovers import written_ms
from rdbtool.doctor.setup import Release, Settings
from rdbtool.logs.targets import LogObstacles, likely_producers
from rdbtool.scratch.server import DidNotStart, scratch_server, server_command, server_name

_PATIENCE_SECONDS = 60
_MODULE_FILES = {"json": "json", "timeseries": "timeseries", "bloom": "bf", "search": "search"}


def module_lines(settings: Settings) -> list[list[str]]:
    """A module's relative path starts from the server's `dir`."""
    return [
        ["loadmodule", str(settings.directory / path), *arguments]
        for path, *arguments in filter(None, settings.lines("loadmodule"))
    ]


def release_of_binary(binary: str, settings: Settings) -> Release:
    """Starts the binary in an empty directory of its own, with the modules of the configuration."""
    lines = [["save", ""], *(each for each in module_lines(settings) if os.path.exists(each[1]))]
    with (
        tempfile.TemporaryDirectory(prefix="rdbkit-") as name,
        scratch_server(server_command(binary), Path(name), lines) as server,
    ):
        try:
            server.wait_until_loaded(_PATIENCE_SECONDS)
        except DidNotStart as error:
            raise BadArgument(f"it does not start even without data: {error.cause}", path=binary) from None
        with closing(server.connect(_PATIENCE_SECONDS)) as connection:
            about, listed = connection.about(), connection.call("MODULE", "LIST")
            listed = [] if is_error(listed) else listed
            commands = frozenset(each[0].upper() for each in connection.require("COMMAND"))
    if (target := target_of_server(about)) is None:
        raise BadArgument(f"{server_name(about) or 'this server'} is older than rdbkit knows", path=binary)
    modules = (dict(zip(each[::2], each[1::2], strict=True)) for each in listed)
    versions = {each[b"name"].decode("latin-1"): int(each[b"ver"]) for each in modules}
    unknown = {name.casefold() for name in versions} - {"rejson", "lua", "vectorset", *_MODULE_FILES.values()}
    version = tuple(map(int, re.findall(r"\d+", about[f"{target.family}_version"])[:2]))
    last = max(each.release for each in TARGETS.values() if each.family == target.family)
    stated = [*([EVERY_MODULE] if unknown else []), *stated_by_server(versions)]
    return Release(target, server_name(about) or binary, stated, bool(unknown), commands, version > last)


def named_release(target: Target, settings: Settings, stated: Sequence[str]) -> Release:
    """With a configuration, the modules are those that it loads, and each is known by its file's name."""
    if settings.config is None:
        return Release(target, target.name, stated)
    names = [
        next((name for word, name in _MODULE_FILES.items() if word in Path(line[1]).name.lower()), None)
        for line in module_lines(settings)
    ]
    modules = [*([EVERY_MODULE] if None in names else []), "bundled:none", *filter(None, names), *stated]
    return Release(target, target.name, modules, None in names)


def writer_of(settings: Settings) -> tuple[Target, Path | None]:
    """Returns the release that wrote the newest file which shows one, and that file."""
    named = [each for each in (settings.manifest, settings.single_log, settings.dump) if os.path.isfile(each)]
    others = [*settings.manifest.parent.glob("*.base.rdb"), *settings.directory.glob("*.rdb")]
    for path in (*sorted(named, key=written_ms, reverse=True), *others):
        with suppress(Error, OSError):
            is_log = path in named and path != settings.dump
            return next(_writers_of_log(path, settings.dump)) if is_log else _writer_of_dump(path), path
    return TARGETS[LOSSLESS.name], None


def _writer_of_dump(path: Path) -> Target:
    with open_input(path) as opened:
        return Reader(opened).opening_facts().own_target


def _writers_of_log(path: Path, dump: Path) -> Iterator[Target]:
    """The server may have been upgraded since it wrote an AOF's base, so its commands count too."""
    with open_log(path) as log:
        likely, obstacles = likely_producers(log), LogObstacles(log)
        with suppress(Error, OSError):
            if not log.base_facts and os.path.isfile(dump) and (saver := _writer_of_dump(dump)) in likely:
                likely = [saver, *(each for each in likely if each.version > saver.version)]
        if log.manifest and read_manifest(path).has_offsets:
            likely = [each for each in likely if each.family == "redis" and each.release >= (8, 0)] or likely
        yield from (each for each in likely if not obstacles(each, [EVERY_MODULE]))
        yield likely[0]
