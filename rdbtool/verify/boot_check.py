"""Starts a real server from a copy of the source's files, and compares what it has loaded."""

import os
import tempfile
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.log import Log
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import Unreachable
from rdbkit.io.inputs import Input, open_input
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.compatibility import DEFAULT_DATABASES
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_structure
from rdbkit.text import counted, printable, quoted
from rdbtool.common.units import duration_text, now_ms, size_text
from rdbtool.convert.run import Plan, convert
from rdbtool.data_directory.config import ServerConfig
from rdbtool.data_directory.contents import USUAL_NAMES
from rdbtool.diff.compare import Comparison
from rdbtool.diff.facets import Rules
from rdbtool.logs.datasets import ReplayedLog
from rdbtool.scratch.config import harmless_config
from rdbtool.scratch.server import DidNotStart, scratch_server, server_command, server_name

_DUMP = USUAL_NAMES["dbfilename"]
_OUR_OWN_COMMANDS = ("dbsize", "info", "save")
_PATIENCE_SECONDS = 6 * 3600
_LISTED_DIFFERENCES = 20
_SHOWN_DIFFERENCES = 3


class Booted(NamedTuple):
    """Holds the fields of `boot` in the JSON result. `examples` are the first differences."""

    server: str
    problem: str | None = None
    restore_ms: int | None = None
    load_ms: int | None = None
    used_memory: int | None = None
    resident_memory: int | None = None
    keys: int | None = None
    differences: int = 0
    examples: tuple[str, ...] = ()

    @property
    def is_ok(self) -> bool:
        return self.problem is None and not self.differences

    def __str__(self) -> str:
        if self.problem is not None:
            return f"{printable(self.server)} {self.problem}"
        examples = ", ".join(self.examples[:_SHOWN_DIFFERENCES])
        outcome = (
            f"{counted(self.differences, 'difference')}: {examples}" if self.differences else "no differences"
        )
        times = "restored in {}, started in {}".format(
            *(duration_text(n or 0) for n in (self.restore_ms, self.load_ms))
        )
        held = f"{counted(self.keys or 0, 'live key')} in {size_text(self.used_memory or 0)}"
        return f"{printable(self.server)} {times}, and holds {held}, with {outcome}"


def boot_from(reader: Reader, binary: str, config: ServerConfig | None) -> Booted:
    """`reader` must have made one pass, and must be able to make more."""
    command, lines = server_command(binary), harmless_config(config, also=["loadmodule"]).lines
    log = reader.log if isinstance(reader, ReplayedLog) and _is_loaded_whole(reader) else None
    if config is None:
        highest_db = max((each.survey.totals.highest_db for each in log.parts), default=0) if log else 0
        lines = [["databases", str(max(highest_db + 1, reader.facts.highest_db + 1, DEFAULT_DATABASES))]]
    # A server that evicts would not hold what it loaded.
    lines += [["save", ""], ["maxmemory", "0"], ["auto-aof-rewrite-percentage", "0"]]
    with tempfile.TemporaryDirectory(prefix="rdbkit-boot-") as name:
        started_ms = now_ms()
        lines += _copy_log(log, Path(name), config) if log else _copy_dump(reader, Path(name))
        restore_ms = now_ms() - started_ms
        with scratch_server(command, Path(name), lines) as server:
            try:
                seconds = server.wait_until_loaded(_PATIENCE_SECONDS)
                # Once the copy is gone, only the server can have written the dump that is compared.
                Path(name, _DUMP).unlink(missing_ok=True)
                with closing(server.connect(_PATIENCE_SECONDS)) as connection:
                    memory, about = connection.info("memory"), connection.info("server")
                    connection.require("SAVE")
            except DidNotStart as error:
                return Booted(binary, f"did not start from it: {error.cause}")
            except Unreachable as error:
                return Booted(binary, f"started from it, but failed then: {error.cause}")
        with open_input(Path(name, _DUMP)) as held:
            keys = check_structure(saved := Reader(held))
            comparison = Comparison(reader.again(), saved.again(), KeyFilter(), Rules(expired_by_ms=now_ms()))
            found = (
                f"{quoted(each.name)} {each.change}" for each in comparison.differences() if each.is_real
            )
            examples = tuple(islice(found, _LISTED_DIFFERENCES))
            return Booted(
                server_name(about) or binary,
                restore_ms=restore_ms,
                load_ms=round(1000 * seconds),
                used_memory=int(memory.get("used_memory", 0)),
                resident_memory=int(memory.get("used_memory_rss", 0)),
                keys=keys,
                differences=len(examples) + sum(1 for _ in found),
                examples=examples,
            )


def _is_loaded_whole(reader: ReplayedLog) -> bool:
    """No server loads an archive, or only the start of an AOF."""
    return reader.log.is_loadable and reader.stop == reader.log.end


def _copy_dump(reader: Reader, directory: Path) -> list[list[str]]:
    """Returns the directives that load the copy. A source that is no server's file is converted first."""
    if reader.facts.rendering is None:
        _copy(reader.source, reader.source.size or 0, directory / _DUMP)
    else:
        with (directory / _DUMP).open("wb") as file:
            convert([reader.again()], [file.write], Plan(allow_loss=True), now_ms())
    return [["appendonly", "no"]]


def _copy_log(log: Log, directory: Path, config: ServerConfig | None) -> list[list[str]]:
    """Returns the directives that load the copy."""
    name = USUAL_NAMES["appendfilename"]
    if log.manifest is None or log.manifest_path is None:
        _copy(log.parts[0].source, log.parts[0].survey.end, directory / name)
    else:
        (folder := directory / USUAL_NAMES["appenddirname"]).mkdir()
        for part in log.parts:
            _copy(part.source, part.survey.end, folder / part.name)
        manifest = log.manifest_path.read_bytes()
        # A rewrite may have replaced the manifest meanwhile, and it then names other files than those we
        # hold.
        is_current = all(os.fsencode(part.name) in manifest for part in log.parts)
        (folder / f"{name}.manifest").write_bytes(
            manifest if is_current else replace(log.manifest, history=()).encode()
        )
    renames = {old.lower(): new for _, old, new in (config.renames if config else ())}
    for part in log.parts:
        aliases = part.vocabulary.aliases
        used = {each.partition(b" ")[0] for each in part.survey.totals.verbs} & aliases.keys()
        renames |= {os.fsdecode(aliases[each]).lower(): os.fsdecode(each) for each in used}
    lines = [["rename-command", old, new] for old, new in renames.items() if old not in _OUR_OWN_COMMANDS]
    return [*lines, ["appendonly", "yes"]]


def _copy(source: Input, size: int, path: Path) -> None:
    with path.open("wb") as file:
        copy_range(source, 0, size, file.write)
