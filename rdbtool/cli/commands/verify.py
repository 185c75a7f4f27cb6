"""Defines `rdbtool verify`."""

from pathlib import Path
from typing import Annotated

from rdbkit.errors import BadArgument
from rdbkit.io.stores import LocalStore
from rdbkit.rdb.read.facts import FORMAT_NAMES
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, require_with, switch, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show, styled
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import inform
from rdbtool.common.paths import shown_name
from rdbtool.common.units import now_ms, parse_duration_ms
from rdbtool.sources.identify import identified
from rdbtool.verify.gates import Gates, Verdict, check_age, failed_gates
from rdbtool.verify.metrics import Figures, measured
from rdbtool.verify.run import verify_named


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
    checks_all: Annotated[
        bool, switch("--all", "Check every backup in a store. Exit 1 for damage that parity can mend.")
    ] = False,
    heal: Annotated[bool, switch("--heal", "With --all, mend the stored files from their parity.")] = False,
    metrics: options.Metrics = None,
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
      rdbtool verify s3://bucket/redis --all --heal
    """
    gates = Gates(
        target=options.target_of(target),
        modules=options.modules_of(modules, has_target=target is not None),
        max_age_ms=None if max_age is None else parse_duration_ms(max_age),
        min_keys=min_keys,
    )
    require_with("--heal", heal, "--all", checks_all)
    metrics_path = options.metrics_path(metrics, source)
    with measured(metrics_path, given.peek("--name") or shown_name(source)) as figures:
        if checks_all and (target or min_keys is not None or boot):
            hint = "Check the newest backup in a run of its own."
            raise BadArgument("--all does not go with --target, --min-keys or --boot", hint=hint)
        if checks_all:
            _verify_all(source, given, figures, gates, heals=heal, as_json=as_json, quiet=quiet)
        else:
            _verify_one(source, given, figures, gates, boot, as_json=as_json, quiet=quiet)


def _verify_all(
    source: str, given: Options, figures: Figures, gates: Gates, *, heals: bool, as_json: bool, quiet: bool
) -> None:
    from rdbtool.backups.scrub import scrub
    from rdbtool.cli.printers.backups import scrub_json, scrub_lines
    from rdbtool.sources.backups import BackupDirectory

    if given.peek("--as-of") is not None:
        raise BadArgument("--as-of has no effect with --all")
    with (
        progress_bar("Verifying", hidden=quiet) as on_progress,
        identified([source], given, on_progress) as (chosen,),
    ):
        if not isinstance(chosen, BackupDirectory):
            raise BadArgument(f"--all has no effect on {chosen}", remedy="unused_option")
        if heals and isinstance(chosen.store, LocalStore) and chosen.store.directory != Path(source):
            raise BadArgument("backups inside a tar cannot be healed", hint="Unpack it first.")
        found = scrub(chosen.files, chosen.backup_name, on_progress, heals=heals)
    problem = found.problem
    if problem is None and gates.max_age_ms is not None:
        age = Verdict("max-age", *check_age(found.newest_data_ms, gates.max_age_ms, now_ms()))
        problem = failed_gates([age], "the store", found.place)
    figures.is_success = problem is None
    figures.known |= {f"{state}_backups": found.count_of(state) for state in ("damaged", "mendable")}
    figures.note_time(found.newest_data_ms)
    if not as_json:
        show(scrub_lines(found, only_harmed=quiet))
    finish({"source": chosen.name, "backups": scrub_json(chosen.store, found)}, problem, as_json=as_json)


def _verify_one(
    source: str,
    given: Options,
    figures: Figures,
    gates: Gates,
    boot: str | None,
    *,
    as_json: bool,
    quiet: bool,
) -> None:
    with progress_bar("Verifying", hidden=quiet) as on_progress:
        found = verify_named(source, given, gates, boot, on_progress)
    figures.is_success, figures.known["keys"] = found.problem is None, found.keys
    figures.note_time(found.created_at_ms)
    if not (as_json or quiet or found.problem):
        form = f"RDB version {found.rdb_version}, checksum {found.checksum}"
        contents = (
            f"{counted(found.keys, 'key')}, {form if found.format == 'rdb' else FORMAT_NAMES[found.format]}"
        )
        show([f"{styled('OK', fg='green', bold=True)} {printable(found.source)}: {contents}"])
        show(f"   {verdict.message}" for verdict in found.gates)
        for caution in found.warnings:
            inform(caution)
    document = {name: value for name, value in vars(found).items() if name != "format"}
    document |= {
        "gates": [each._asdict() for each in found.gates],
        "boot": found.boot and found.boot._asdict(),
    }
    finish(document, found.problem, as_json=as_json)
