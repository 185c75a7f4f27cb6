"""Defines `rdbtool backups`."""

from rdbkit.errors import Finding
from rdbkit.io.stores import Store
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.backup_options import BackupName, BackupStore
from rdbtool.cli.framework.declaring import require_with
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import show
from rdbtool.cli.printers.backups import backup_json
from rdbtool.common.paths import STANDARD_STREAM, existing_store
from rdbtool.common.units import now_ms, size_text
from rdbtool.sources.backup_catalog import Backup, problems_in, read_catalog, require_name
from rdbtool.trends.page import page_of


class Missing(Finding):
    kind = "missing"


def backups(
    place: BackupStore,
    name: BackupName = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> None:
    """List the backups in a store, oldest first. Exit 1 if one is missing.

    \b
    Example:
      rdbtool backups /var/backups/redis
    """
    require_with("--force", force, "--html", html)
    require_name(store := existing_store(place, "STORE"), name)
    catalog = read_catalog(store, name)
    if html is not None:
        with open_outputs([html], sources=[place], force=force, as_json=as_json, binary=False) as (page,):
            page.write(page_of(place, catalog.backups))
    if not (as_json or quiet or html == STANDARD_STREAM):
        show([*(_line(store, each) for each in catalog.backups), counted(len(catalog.backups), "backup")])
    missing = None
    if problems := problems_in(store, catalog):
        more = f"; {len(problems) - 1:,} more have such a problem" if problems[1:] else ""
        missing = Missing(problems[0] + more, path=place)
    finish({"backups": [backup_json(store, each) for each in catalog.backups]}, missing, as_json=as_json)


def _line(store: Store, backup: Backup) -> str:
    """This is no table, because a name that is cut to fit cannot be copied."""
    marks = {
        "SHRUNK": backup.shrunk,
        "MISSING OR OF THE WRONG SIZE": not backup.is_whole_in(store),
        "DATED IN THE FUTURE": backup.is_future(now_ms()),
        f"differs from {backup.base}": backup.base is not None,
        "encrypted": bool(backup.recipients),
        "checked by its checksum alone": backup.keys is None,
        "has faults that its server loads": bool(backup.faults),
        "no single point in time": not backup.point_in_time,
    }
    keys = "" if backup.keys is None else counted(backup.keys, "key")
    shards = counted(backup.shards, "shard") if backup.shards else ""
    facts = [keys, size_text(backup.bytes), printable(backup.producer or ""), shards]
    facts += (mark for mark, applies in marks.items() if applies)
    return f"{backup.file}  {', '.join(filter(None, facts))}"
