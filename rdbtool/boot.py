"""The restore drill: a real start from a restored copy, and a diff of what the server then holds."""

import tempfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rdbkit._filter import KeyFilter
from rdbkit.errors import Unreachable
from rdbkit.inputs import open_input
from rdbkit.rdb.compatibility import DEFAULT_DATABASES
from rdbkit.rdb.reader import Reader
from rdbkit.text import counted, printable, quoted
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.diff.compare import Comparison
from rdbtool.diff.facets import Rules
from rdbtool.restore import plan_layout, restore
from rdbtool.scratch.config import harmless_config
from rdbtool.scratch.server import DidNotStart, scratch_server, server_command, server_name
from rdbtool.units import duration_text, now_ms, size_text
from rdbtool.verify import check_structure

_PATIENCE_SECONDS = 6 * 3600
_LISTED_DIFFERENCES = 20
_SHOWN_DIFFERENCES = 3


class Booted(NamedTuple):
    """The fields of `boot` in JSON. `examples` are the first differences."""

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


def boot_from(reader: Reader, binary: str, config_path: str | None) -> Booted:
    """`reader` has made one pass, and can make more."""

    def write(file: BinaryIO) -> Converted:
        return convert([reader.again()], [file.write], Plan(), now_ms())

    command, config = server_command(binary), harmless_config(config_path, also=["loadmodule"])
    databases = [["databases", str(max(reader.facts.highest_db + 1, DEFAULT_DATABASES))]]
    # A server that evicts would not hold what it loaded.
    lines = [*databases, *config.lines, ["appendonly", "no"], ["save", ""], ["maxmemory", "0"]]
    with tempfile.TemporaryDirectory(prefix="rdbkit-boot-") as name:
        layout = plan_layout(name, None, dict.fromkeys(("appendfilename", "appenddirname")), appendonly=False)
        started_ms = now_ms()
        restore(layout, write, is_target_known=False)
        restore_ms = now_ms() - started_ms
        with scratch_server(command, Path(name), lines) as server:
            try:
                seconds = server.wait_until_loaded(_PATIENCE_SECONDS)
                (
                    Path(name) / layout.dump
                ).unlink()  # so that only the server can have written what is compared
                with closing(server.connect(_PATIENCE_SECONDS)) as connection:
                    memory, about = connection.info("memory"), connection.info("server")
                    connection.require("SAVE")
            except DidNotStart as error:
                return Booted(binary, f"did not start from it: {error.cause}")
            except Unreachable as error:
                return Booted(binary, f"started from it, but failed then: {error.cause}")
        with open_input(Path(name) / layout.dump) as held:
            keys = check_structure(saved := Reader(held))
            comparison = Comparison(reader.again(), saved.again(), KeyFilter(), Rules(expired_by_ms=now_ms()))
            # A module need not save the same data as the same bytes.
            real = (
                each
                for each in comparison.differences()
                if not each.changes or [*each.changes.kinds] != ["module_data"]
            )
            found = (f"{quoted(each.name)} {each.change}" for each in real)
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
