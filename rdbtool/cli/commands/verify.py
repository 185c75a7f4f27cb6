"""Defines `rdbtool verify`."""

from typing import Annotated

import typer

from rdbkit.rdb.read.compatibility import cautions
from rdbkit.rdb.read.facts import FORMAT_NAMES
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import inform
from rdbtool.common.units import parse_duration_ms
from rdbtool.sources.identify import identified
from rdbtool.verify.gates import Gates
from rdbtool.verify.run import verify_source


@takes(modules=options.target_modules, given=source_options)
def verify(
    source: options.Source,
    target: Annotated[
        str | None,
        options.target_option("Exit 1 unless this server, such as redis-7.2, loads the data."),
    ] = None,
    max_age: Annotated[
        str | None, option("DURATION", "Exit 1 if the snapshot is older than this, such as 26h.")
    ] = None,
    min_keys: Annotated[int | None, option("N", "Exit 1 if a server would load fewer keys.", min=0)] = None,
    boot: Annotated[
        str | None, option("BINARY", "Exit 1 unless this server starts from the data, and holds all of it.")
    ] = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    modules: list[str],
    given: Options,
) -> None:
    """Check a dump. Exit 3 if it is damaged, and 1 if it fails a check below.

    \b
    Examples:
      rdbtool verify dump.rdb
      rdbtool verify backup.rdb.lz4 --target valkey-9.1 --max-age 26h --min-keys 1000 -q
      rdbtool verify /var/backups/redis --boot redis-server
    """
    gates = Gates(
        target=options.target_of(target),
        modules=options.modules_of(modules, has_target=target is not None),
        max_age_ms=None if max_age is None else parse_duration_ms(max_age),
        min_keys=min_keys,
    )
    config = given.take("--config") if boot or target else None
    with (
        progress_bar("Verifying", hidden=quiet) as on_progress,
        identified([source], given, on_progress) as (chosen,),
    ):
        found = verify_source(chosen, gates, config, boot)
    facts, checksum = found.facts, "ok" if found.facts.has_checksum else "absent"
    if not (as_json or quiet or found.problem):
        form = f"RDB version {facts.version}, checksum {checksum}"
        form = FORMAT_NAMES[facts.rendering.format] if facts.rendering else form
        contents = f"{counted(found.keys, 'key')}, {form}"
        show([f"{typer.style('OK', fg='green', bold=True)} {printable(found.source)}: {contents}"])
        show(f"   {verdict.message}" for verdict in found.verdicts)
        for caution in cautions(facts):
            inform(caution)
    document = {
        "source": found.source,
        "keys": found.keys,
        "expired": found.expired,
        "rdb_version": facts.version,
        "checksum": checksum,
        "created_at_ms": facts.created_at_ms,
        "gates": [verdict._asdict() for verdict in found.verdicts],
        "boot": found.booted and found.booted._asdict(),
        "warnings": cautions(facts),
    }
    finish(document, found.problem, as_json=as_json)
