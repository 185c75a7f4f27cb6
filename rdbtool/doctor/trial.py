"""Starts the server's own binary from a private copy of the files, when rdbkit cannot count their keys."""

import re
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.releases import module_lines
from rdbtool.doctor.setup import Setup
from rdbtool.scratch.config import harmless_config
from rdbtool.scratch.server import DidNotStart, scratch_server, server_command

_PATIENCE_SECONDS = 6 * 3600
_OUR_OWN_COMMANDS = ("dbsize", "info", "select", "scan")


class Trial(NamedTuple):
    keys: int | None
    refusal: str | None = None


def try_start(binary: str, loaded: Holding, setup: Setup) -> Trial:
    settings = setup.settings
    renames = settings.config.renames if settings.config else []
    lines = [
        *harmless_config(settings.config).lines,
        *module_lines(settings),
        *(each for each in renames if each[1].lower() not in _OUR_OWN_COMMANDS),
        *(
            [name, value]
            for name, value in settings.names.items()
            if name != "appenddirname" or loaded.path == settings.manifest
        ),
        ["appendonly", "yes" if settings.appendonly else "no"],
        ["databases", str(settings.databases)],
        ["save", ""],
        ["auto-aof-rewrite-percentage", "0"],
    ]
    with tempfile.TemporaryDirectory(prefix="rdbkit-boot-") as name:
        for path in {loaded.path, *loaded.files}:
            (copy := name / path.relative_to(settings.directory)).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
        with scratch_server(server_command(binary), Path(name), lines) as server:
            try:
                server.wait_until_loaded(_PATIENCE_SECONDS)
            except DidNotStart as error:
                return Trial(None, error.cause)
            with closing(server.connect(_PATIENCE_SECONDS)) as connection:
                # A scan deletes the expired keys that it meets, which the totals would still count.
                for database in connection.info("keyspace"):
                    connection.require("SELECT", database.removeprefix("db"))
                    cursor = connection.require("SCAN", "0", "COUNT", "10000")[0]
                    while cursor != b"0":
                        cursor = connection.require("SCAN", cursor, "COUNT", "10000")[0]
                totals = " ".join(connection.info("keyspace").values())
    return Trial(sum(map(int, re.findall(r"\bkeys=(\d+)", totals))))
