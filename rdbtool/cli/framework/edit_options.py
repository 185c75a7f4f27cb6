"""The flags that change the data on its way: TTLs, names, databases, modules and functions."""

import re
from typing import Annotated, Any

from rdbkit.errors import BadArgument
from rdbtool.cli.framework.declaring import Section, option, require_with, switch
from rdbtool.cli.framework.parsing import parse_bytes, parse_moment, parse_pairs
from rdbtool.common.units import parse_duration_ms
from rdbtool.convert.choices import Ttl
from rdbtool.convert.edits import Edits


def _edit(metavar: str | None, text: str) -> Any:
    return option(metavar, text, section=Section.CHANGES)


def dataset_edits(
    ttl: Annotated[
        Ttl, _edit(None, "`shift` gives each key the TTL that it had in the snapshot.")
    ] = Ttl.KEEP,
    snapshot_time: Annotated[
        str | None, _edit("TIME", "When the snapshot was taken, for `shift`, if the source does not say.")
    ] = None,
    ttl_jitter: Annotated[
        str | None, _edit("DURATION", "Lengthen each TTL by a random time up to this.")
    ] = None,
    seed: Annotated[int | None, _edit("N", "Make the jitter repeatable.")] = None,
    move_db: Annotated[list[str] | None, _edit("FROM=TO", "Give a database another number.")] = None,
    rename_prefix: Annotated[list[str] | None, _edit("OLD=NEW", "Replace this prefix of key names.")] = None,
    drop_module: Annotated[list[str] | None, _edit("NAME", "Leave out this module's keys and data.")] = None,
    drop_functions: Annotated[
        bool, switch("--drop-functions", "Leave out function libraries.", Section.CHANGES)
    ] = False,
    json_as_string: Annotated[
        bool,
        switch("--json-as-string", "Write JSON documents as strings, which need no module.", Section.CHANGES),
    ] = False,
) -> Edits:
    if (ttl is Ttl.DROP and ttl_jitter) or (ttl is not Ttl.SHIFT and snapshot_time):
        raise BadArgument("--ttl-jitter cannot go with --ttl drop, and --snapshot-time needs --ttl shift")
    require_with("--seed", seed, "--ttl-jitter", ttl_jitter)
    return Edits(
        databases=parse_pairs("--move-db", move_db, _database),
        prefixes=parse_pairs("--rename-prefix", rename_prefix, parse_bytes),
        ttl=ttl,
        snapshot_at_ms=parse_moment(snapshot_time),
        jitter_ms=0 if ttl_jitter is None else parse_duration_ms(ttl_jitter),
        seed=seed,
        dropped_modules=drop_module or (),
        drops_functions=drop_functions,
        json_as_string=json_as_string,
    )


def _database(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise BadArgument(f"{text!r} is not a database number")
    return int(text)
