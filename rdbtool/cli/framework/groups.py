"""Flags that come in groups. A command takes a group as one argument, which the group's function builds."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from rdbkit.errors import BadArgument
from rdbkit.text import quoted
from rdbtool.cli.framework import options
from rdbtool.common.endpoints import Options, PerSide, require_with
from rdbtool.common.units import parse_duration_ms
from rdbtool.convert.choices import Ttl

if TYPE_CHECKING:
    from rdbtool.convert.edits import Edits
    from rdbtool.data_directory.config import ServerConfig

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


Given = dict[str, object]  # the values of options, by flag

AsOf = Annotated[str | None, option("TIME", "Read a log up to this time, or take the newest backup by then.")]
Cluster = Annotated[bool, typer.Option("--cluster", help="A URL means its node's whole cluster.")]
MapCommands = Annotated[
    list[str] | None,
    option("LOGGED=USUAL", "Take a log's renamed command for the usual one.", "--map-command"),
]
Config = Annotated[
    str | None, option("FILE", "The server's redis.conf: its file names, appendonly and renamed commands.")
]


def connection_options(
    password_file: Annotated[str | None, option("FILE", "A server's password; or set REDISCLI_AUTH.")] = None,
    tls_ca: Annotated[str | None, option("FILE", "The authority of a rediss:// server.")] = None,
    tls_cert: Annotated[str | None, option("FILE", "Our own certificate.")] = None,
    tls_key: Annotated[str | None, option("FILE", "Its private key.")] = None,
    sni: Annotated[str | None, option("NAME", "The name in the servers' certificates.", "--sni")] = None,
    tls_insecure: Annotated[bool, typer.Option("--tls-insecure", help="Trust any certificate.")] = False,
    sentinel: Annotated[str | None, option("MASTER", "The address is Sentinel's; use this master.")] = None,
    sentinel_user: Annotated[str | None, option("USER", "Sentinel's own, if it has one.")] = None,
    sentinel_password_file: Annotated[str | None, option("FILE", "Sentinel's own password.")] = None,
    timeout: Annotated[
        str | None, option("DURATION", "How long a server may stay silent. Default: 60s.")
    ] = None,
) -> Given:
    require_with("--tls-key", tls_key, "--tls-cert", tls_cert)
    require_with("--sentinel-user", sentinel_user, "--sentinel", sentinel)
    require_with("--sentinel-password-file", sentinel_password_file, "--sentinel", sentinel)
    if tls_ca and tls_insecure:
        raise BadArgument("--tls-ca has no effect with --tls-insecure, which trusts any certificate")
    seconds = None if timeout is None else parse_duration_ms(timeout) / 1000
    if seconds is not None and not 0 < seconds <= _LONGEST_TIMEOUT_SECONDS:
        raise BadArgument("--timeout must be from 1ms to 11d")
    return {
        "--password-file": _password_in(password_file, "--password-file"),
        "--tls-ca": tls_ca,
        "--tls-cert": tls_cert,
        "--tls-key": tls_key,
        "--tls-insecure": tls_insecure,
        "--sni": sni,
        "--sentinel": sentinel,
        "--sentinel-user": None if sentinel_user is None else os.fsencode(sentinel_user),
        "--sentinel-password-file": _password_in(sentinel_password_file, "--sentinel-password-file"),
        "--timeout": seconds,
    }


def _password_in(file: str | None, flag: str) -> bytes | None:
    if file is None:
        return None
    try:
        return Path(file).read_bytes().removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    except OSError as error:
        error.filename = f"the file of {flag}"  # what was given may be the password itself
        raise


@takes(given=connection_options)
def cluster_options(cluster: Cluster = False, *, given: Given) -> Given:
    if cluster and given["--sentinel"]:
        raise BadArgument("--cluster cannot go with --sentinel")
    return given | {"--cluster": cluster}


@takes(given=cluster_options)
def server_options(
    from_replicas: Annotated[
        bool, typer.Option("--from-replicas", help="Read a cluster's shards from their replicas.")
    ] = False,
    scan: Annotated[bool, typer.Option("--scan", help="Read a server key by key, without SYNC.")] = False,
    allow_disk_sync: Annotated[
        bool, typer.Option("--allow-disk-sync", help="SYNC even if the server then overwrites its dump.")
    ] = False,
    *,
    given: Given,
) -> Given:
    require_with("--from-replicas", from_replicas, "--cluster", given["--cluster"])
    if scan and allow_disk_sync:
        raise BadArgument("--scan makes no sync, so it does not go with --allow-disk-sync")
    return given | {"--from-replicas": from_replicas, "--scan": scan, "--allow-disk-sync": allow_disk_sync}


def config_option(config: Config = None) -> Given:
    return {"--config": _config(config)}


@takes(given=config_option)
def log_options(map_commands: MapCommands = None, *, given: Given) -> Given:
    return given | {"--map-command": _aliases(map_commands)}


@takes(of_logs=log_options, of_servers=server_options)
def source_options(
    name: Annotated[str | None, option("NAME", "Of a source in a backup directory.", "--name")] = None,
    as_of: AsOf = None,
    *,
    of_logs: Given,
    of_servers: Given,
) -> Options:
    return Options({"--name": name, "--as-of": options.parse_moment(as_of), **of_logs, **of_servers})


@takes(of_servers=server_options)
def two_source_options(
    name: Annotated[
        list[str] | None, option("NAME", "Of a source in a backup directory. Twice: A's, then B's.", "--name")
    ] = None,
    as_of: Annotated[
        list[str] | None, option("TIME", "Read a log or a backup directory as of then. Twice: A's, then B's.")
    ] = None,
    map_commands: MapCommands = None,
    config: Annotated[
        list[str] | None, option("FILE", "The server's redis.conf. Twice: A's, then B's.")
    ] = None,
    *,
    of_servers: Given,
) -> Options:
    sided = {
        "--name": _per_side("--name", name, str),
        "--as-of": _per_side("--as-of", as_of, options.parse_moment),
        "--config": _per_side("--config", config, _config),
    }
    return Options({**sided, "--map-command": _aliases(map_commands), **of_servers})


def _per_side(flag: str, given: Sequence[str] | None, parse: Callable[[str], object]) -> object:
    if given and len(given) > 2:
        raise BadArgument(f"{flag} is given {len(given)} times, but there are only two sides")
    values = [*map(parse, given or ())]
    return PerSide(*values) if len(values) == 2 else next(iter(values), None)


def _config(path: str | None) -> "ServerConfig | None":
    if path is None:
        return None
    from rdbtool.data_directory.config import read_config

    return read_config(path)


def _aliases(given: Sequence[str] | None) -> dict[bytes, bytes] | None:
    if not given:
        return None
    from rdbkit.aof.vocabulary import Vocabulary

    aliases, usual = _pairs("--map-command", given, options.command_name), Vocabulary()
    for name in aliases.values():
        if usual.signature_of(name) is None and not usual.is_container(name):
            raise BadArgument(f"--map-command: {quoted(name)} is not a command that rdbkit knows")
    return aliases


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
    require_with("--seed", seed, "--ttl-jitter", ttl_jitter)
    return Edits(
        databases=_pairs("--move-db", move_db, _database),
        prefixes=_pairs("--rename-prefix", rename_prefix, options.parse_bytes),
        ttl=ttl,
        snapshot_at_ms=options.parse_moment(snapshot_time),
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
            raise BadArgument(f"{flag} gives one name two different replacements")
    return pairs


def _database(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise BadArgument(f"{text!r} is not a database number")
    return int(text)
