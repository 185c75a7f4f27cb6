"""rdbtool verify"""

from typing import Annotated

import typer

from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.compatibility import cautions
from rdbkit.rdb.read.facts import FORMAT_NAMES
from rdbkit.rdb.targets import find_target
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.exits import Finding, fail
from rdbtool.cli.framework.groups import option, source_options, takes
from rdbtool.cli.framework.output import print_json, show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import inform
from rdbtool.common.units import now_ms, parse_duration_ms
from rdbtool.data_directory.config import ServerConfig
from rdbtool.sources.identify import identified, open_dataset
from rdbtool.verify.checks import Gates, Verdict, check_gates, check_structure


@takes(given=source_options)
def verify(
    source: options.Source,
    target: Annotated[
        str | None,
        options.target_option("Fail unless this server, such as redis-7.2, loads it."),
    ] = None,
    with_modules: options.WithModules = None,
    max_age: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fail if it was written longer ago, such as 26h.")
    ] = None,
    min_keys: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Fail if a server would keep fewer keys.")
    ] = None,
    boot: Annotated[
        str | None, option("BINARY", "Fail unless this server starts from it, and then holds the same.")
    ] = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    given: Options,
) -> None:
    """Check that a dump is sound (exit 3) and passes your gates (exit 1).

    \b
    Examples:
      rdbtool verify dump.rdb
      rdbtool verify backup.rdb.lz4 --target valkey-9.1 --max-age 26h --min-keys 1000 -q
      rdbtool verify /var/backups/redis --boot redis-server
    """
    gates = Gates(
        target=None if target is None else find_target(target),
        modules=options.modules_of(with_modules, has_target=target is not None),
        max_age_ms=None if max_age is None else parse_duration_ms(max_age),
        min_keys=min_keys,
    )
    config: ServerConfig | None = given.take("--config") if boot or target else None
    booted = None
    with (
        progress_bar("Verifying", hidden=quiet) as on_progress,
        identified([source], given, on_progress) as (chosen,),
        open_dataset(chosen, rereadable=boot is not None) as reader,
    ):
        keys, facts = check_structure(reader, checker := Checker(now_ms=now_ms())), reader.facts
        verdicts = check_gates(gates, facts, keys, checker.expired_count, now_ms())
        problems = (chosen.problem_at_start(), config and config.too_few_databases(facts.highest_db))
        verdicts += (Verdict("config", False, each) for each in problems if each)
        if boot is not None:
            from rdbtool.scratch.boot_check import boot_from

            booted = boot_from(reader, boot, config)
            verdicts.append(Verdict("boot", booted.is_ok, str(booted)))
    checksum = "absent" if facts.checksum is None else "ok"
    results = {
        "source": reader.source.name,
        "keys": keys,
        "expired": checker.expired_count,
        "rdb_version": facts.version,
        "checksum": checksum,
        "created_at_ms": facts.created_at_ms,
        "gates": [verdict._asdict() for verdict in verdicts],
        "boot": booted and booted._asdict(),
        "warnings": cautions(facts),
    }
    if failures := [verdict.message for verdict in verdicts if not verdict.ok]:
        finding = Finding(f"the file is sound, but {'; '.join(failures)}", path=reader.source.name)
        fail(finding, as_json=as_json, fields=results)
    if as_json:
        print_json({"ok": True, **results})
    elif not quiet:
        form = f"RDB version {facts.version}, checksum {checksum}"
        form = FORMAT_NAMES[facts.rendering.format] if facts.rendering else form
        contents = f"{counted(keys, 'key')}, {form}"
        show([f"{typer.style('OK', fg='green', bold=True)} {printable(reader.source.name)}: {contents}"])
        show(f"   {verdict.message}" for verdict in verdicts)
        for caution in cautions(facts):
            inform(caution)
