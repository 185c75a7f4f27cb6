"""Flags that come in groups. A command takes a group as one argument, which the group's function builds."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from rdbkit.errors import BadArgument
from rdbkit.protocol.addresses import Tls
from rdbtool.access import Access, read_password
from rdbtool.cli import options
from rdbtool.convert.choices import Ttl
from rdbtool.units import parse_duration_ms, parse_moment_ms

if TYPE_CHECKING:
    from rdbtool.convert.edits import Edits

Built = TypeVar("Built")
Side = TypeVar("Side")

_LONGEST_TIMEOUT_SECONDS = 10**6


def takes(**groups: Callable[..., object]) -> Callable[[Callable[..., Built]], Callable[..., Built]]:
    """Each names a keyword-only argument of the command, or of another group's function."""

    def decorate(command: Callable[..., Built]) -> Callable[..., Built]:
        flags = {name: inspect.signature(build).parameters for name, build in groups.items()}

        @functools.wraps(command)
        def expanded(**given: Any) -> Built:
            built = {
                name: build(**{flag: given.pop(flag) for flag in flags[name]})
                for name, build in groups.items()
            }
            return command(**given, **built)

        own = [each for each in inspect.signature(command).parameters.values() if each.name not in groups]
        parameters = [*own, *(each for group in flags.values() for each in group.values())]
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        expanded.__dict__["__signature__"] = inspect.Signature(parameters)
        return expanded

    return decorate


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def connection_access(
    password_file: Annotated[str | None, option("FILE", "A server's password; or set REDISCLI_AUTH.")] = None,
    tls_ca: Annotated[str | None, option("FILE", "The authority of a rediss:// server.")] = None,
    tls_cert: Annotated[str | None, option("FILE", "Our own certificate.")] = None,
    tls_key: Annotated[str | None, option("FILE", "Its private key.")] = None,
    tls_insecure: Annotated[bool, typer.Option("--tls-insecure", help="Trust any certificate.")] = False,
    sentinel: Annotated[str | None, option("MASTER", "The address is Sentinel's; use this master.")] = None,
    timeout: Annotated[str, option("DURATION", "How long a server may stay silent.")] = "60s",
) -> Access:
    if tls_key and not tls_cert:
        raise BadArgument("--tls-key needs --tls-cert")
    if not 0 < (seconds := parse_duration_ms(timeout) / 1000) <= _LONGEST_TIMEOUT_SECONDS:
        raise BadArgument("--timeout must be from 1ms to 11d")
    return Access(
        read_password(password_file), Tls(tls_ca, tls_cert, tls_key, tls_insecure), sentinel, seconds
    )


@takes(access=connection_access)
def server_access(
    name: Annotated[str | None, option("NAME", "Of a source in a backup directory.", "--name")] = None,
    as_of: Annotated[str | None, option("TIME", "The newest backup by then; or a log then.")] = None,
    cluster: Annotated[bool, typer.Option("--cluster", help="A URL means its node's whole cluster.")] = False,
    from_replicas: Annotated[
        bool, typer.Option("--from-replicas", help="Read a cluster's shards from their replicas.")
    ] = False,
    scan: Annotated[bool, typer.Option("--scan", help="Read a server key by key, without SYNC.")] = False,
    allow_disk_sync: Annotated[
        bool, typer.Option("--allow-disk-sync", help="SYNC even if the server then overwrites its dump.")
    ] = False,
    *,
    access: Access,
) -> Access:
    if (from_replicas and (scan or not cluster)) or (cluster and access.sentinel_master):
        raise BadArgument("--from-replicas needs --cluster and no --scan; --cluster goes with no --sentinel")
    return replace(
        access,
        scans=scan,
        allows_disk_sync=allow_disk_sync,
        name=name,
        as_of_ms=None if as_of is None else parse_moment_ms(as_of),
        is_cluster=cluster,
        reads_replicas=from_replicas,
    )


def dataset_edits(
    ttl: Annotated[
        Ttl, typer.Option(case_sensitive=False, help="`shift` gives keys the time that they had left.")
    ] = Ttl.KEEP,
    snapshot_time: Annotated[str | None, option("TIME", "For `shift`, if the source does not say.")] = None,
    ttl_jitter: Annotated[str | None, option("DURATION", "Delay each deadline by up to this.")] = None,
    seed: Annotated[int | None, option("N", "Make the jitter repeatable.")] = None,
    move_db: Annotated[list[str] | None, option("FROM=TO", "Give a database another number.")] = None,
    rename_prefix: Annotated[list[str] | None, option("OLD=NEW", "Replace the start of keys.")] = None,
    drop_module: Annotated[list[str] | None, option("NAME", "Leave out a module's keys and data.")] = None,
    drop_functions: Annotated[bool, typer.Option("--drop-functions", help="Leave out functions.")] = False,
) -> "Edits":
    from rdbtool.convert.edits import Edits

    if (ttl is Ttl.DROP and ttl_jitter) or (ttl is not Ttl.SHIFT and snapshot_time):
        raise BadArgument("--ttl-jitter cannot go with --ttl drop, and --snapshot-time needs --ttl shift")
    return Edits(
        databases=_pairs("--move-db", move_db, _database),
        prefixes=_pairs("--rename-prefix", rename_prefix, options.parse_bytes),
        ttl=ttl,
        snapshot_at_ms=None if snapshot_time is None else parse_moment_ms(snapshot_time),
        jitter_ms=0 if ttl_jitter is None else parse_duration_ms(ttl_jitter),
        seed=seed,
        dropped_modules=drop_module or (),
        drops_functions=drop_functions,
    )


def _pairs(flag: str, given: Sequence[str] | None, parse: Callable[[str], Side]) -> dict[Side, Side]:
    pairs: dict[Side, Side] = {}
    for text in given or ():
        old, new = options.split_pair(flag, text)
        if pairs.setdefault(parse(old), parse(new)) != parse(new):
            raise BadArgument(f"{flag} names {old!r} twice")
    return pairs


def _database(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise BadArgument(f"{text!r} is not a database number")
    return int(text)
