"""The flags that say how to read a source and how to reach a server. Each function is a group of flags."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rdbkit.errors import BadArgument
from rdbkit.io.encryption import Identity, identities_in
from rdbtool.cli.framework.declaring import Section, option, require_with, switch, takes
from rdbtool.cli.framework.parsing import command_name, parse_moment, parse_pairs
from rdbtool.common.endpoints import Options, PerSide
from rdbtool.common.units import parse_duration_ms, parse_size

if TYPE_CHECKING:
    from rdbtool.data_directory.config import ServerConfig


_LONGEST_TIMEOUT_SECONDS = 10**6


Given = dict[str, object]  # The values of the options, by flag.


def _source(metavar: str, text: str, *names: str) -> Any:
    return option(metavar, text, *names, section=Section.SOURCE)


def _connection(metavar: str, text: str, *names: str) -> Any:
    return option(metavar, text, *names, section=Section.CONNECTION)


_NAME_HELP = "The name that a source's backups have in a backup directory."
_AS_OF_HELP = (
    "Read the data as it was at TIME: the newest backup taken by then, or the AOF replayed up to then."
)
_CONFIG_HELP = "Take file names, `appendonly`, renamed commands and modules from this redis.conf."
_TWICE_HELP = "If it is given twice, the first is for A and the second for B."

Cluster = Annotated[
    bool, switch("--cluster", "Use the whole cluster of the node in the URL.", Section.CONNECTION)
]
# `guarded` applies this for the whole command.
Jobs = Annotated[
    int | None,
    option("N", "Use at most N cores. Default: all that the process may use.", section=Section.SOURCE, min=1),
]
MapCommands = Annotated[
    list[str] | None,
    _source("LOGGED=USUAL", "Read a renamed command in the AOF as the usual one.", "--map-command"),
]


def connection_options(
    password_file: Annotated[
        str | None, _connection("FILE", "Read the server's password from FILE. Default: REDISCLI_AUTH.")
    ] = None,
    timeout: Annotated[
        str | None, _connection("DURATION", "Give up if the server is silent this long. Default: 60s.")
    ] = None,
    tls_ca: Annotated[
        str | None, _connection("FILE", "Trust this certificate authority for rediss://.")
    ] = None,
    tls_cert: Annotated[str | None, _connection("FILE", "Present this client certificate.")] = None,
    tls_key: Annotated[str | None, _connection("FILE", "The private key of the client certificate.")] = None,
    sni: Annotated[
        str | None, _connection("NAME", "Expect this name in the server's certificate.", "--sni")
    ] = None,
    tls_insecure: Annotated[
        bool, switch("--tls-insecure", "Trust any certificate.", Section.CONNECTION)
    ] = False,
    sentinel: Annotated[
        str | None, _connection("MASTER", "The URL is a Sentinel's. Connect to its master of this name.")
    ] = None,
    sentinel_user: Annotated[str | None, _connection("USER", "Log in to Sentinel as this user.")] = None,
    sentinel_password_file: Annotated[
        str | None, _connection("FILE", "Read Sentinel's password from FILE.")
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
        error.filename = f"the file of {flag}"  # The argument may be the password itself.
        raise


@takes(given=connection_options)
def cluster_options(cluster: Cluster = False, *, given: Given) -> Given:
    if cluster and given["--sentinel"]:
        raise BadArgument("--cluster cannot go with --sentinel")
    return given | {"--cluster": cluster}


@takes(given=cluster_options)
def server_options(
    from_replicas: Annotated[
        bool, switch("--from-replicas", "Read a cluster's shards from their replicas.", Section.CONNECTION)
    ] = False,
    scan: Annotated[
        bool,
        switch("--scan", "Read a server key by key with SCAN, instead of with SYNC.", Section.CONNECTION),
    ] = False,
    allow_disk_sync: Annotated[
        bool,
        switch(
            "--allow-disk-sync", "Use SYNC even if the server then overwrites its dump.", Section.CONNECTION
        ),
    ] = False,
    *,
    given: Given,
) -> Given:
    require_with("--from-replicas", from_replicas, "--cluster", given["--cluster"])
    if scan and allow_disk_sync:
        raise BadArgument("--scan makes no sync, so it does not go with --allow-disk-sync")
    return given | {"--from-replicas": from_replicas, "--scan": scan, "--allow-disk-sync": allow_disk_sync}


class Identities(list[Identity]):
    """Holds private keys, and the paths of their files for a command line that is suggested."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(each for path in paths for each in identities_in(path))
        self.paths = paths


def identity_option(
    identity: Annotated[
        list[str] | None,
        _source("FILE", "Decrypt with the private key in FILE, from age or SSH. Repeatable."),
    ] = None,
) -> Given:
    return {"--identity": Identities(identity) if identity else None}


def config_option(config: Annotated[str | None, _source("FILE", _CONFIG_HELP)] = None) -> Given:
    return {"--config": _config(config)}


@takes(given=config_option, of_keys=identity_option)
def log_options(
    map_commands: MapCommands = None, jobs: Jobs = None, *, given: Given, of_keys: Given
) -> Given:
    return given | of_keys | {"--map-command": _aliases(map_commands)}


def memory_option(
    max_memory: Annotated[
        str | None, _source("SIZE", "Replay an AOF within this much memory. Default: 512mb.")
    ] = None,
) -> Given:
    if (size := None if max_memory is None else parse_size(max_memory)) == 0:
        raise BadArgument("--max-memory must be above 0")
    return {"--max-memory": size}


@takes(given=memory_option)
def replay_options(
    server: Annotated[
        str | None,
        _source("BINARY", "Have this server run an AOF's module commands. --config names its modules."),
    ] = None,
    *,
    given: Given,
) -> Given:
    return given | {"--server": server}


@takes(of_logs=log_options, of_replays=replay_options, of_servers=server_options)
def source_options(
    name: Annotated[str | None, _source("NAME", _NAME_HELP, "--name")] = None,
    as_of: Annotated[str | None, _source("TIME", _AS_OF_HELP)] = None,
    *,
    of_logs: Given,
    of_replays: Given,
    of_servers: Given,
) -> Options:
    return Options({"--name": name, "--as-of": parse_moment(as_of), **of_logs, **of_replays, **of_servers})


@takes(of_logs=log_options, of_replays=replay_options, of_servers=server_options)
def timeless_source_options(
    name: Annotated[str | None, _source("NAME", _NAME_HELP, "--name")] = None,
    *,
    of_logs: Given,
    of_replays: Given,
    of_servers: Given,
) -> Options:
    """These are for a command that reads every moment of its source."""
    return Options({"--name": name, **of_logs, **of_replays, **of_servers})


@takes(of_keys=identity_option, of_replays=replay_options, of_servers=server_options)
def two_source_options(
    name: Annotated[list[str] | None, _source("NAME", f"{_NAME_HELP} {_TWICE_HELP}", "--name")] = None,
    as_of: Annotated[list[str] | None, _source("TIME", f"{_AS_OF_HELP} {_TWICE_HELP}")] = None,
    map_commands: MapCommands = None,
    config: Annotated[list[str] | None, _source("FILE", f"{_CONFIG_HELP} {_TWICE_HELP}")] = None,
    jobs: Jobs = None,
    *,
    of_keys: Given,
    of_replays: Given,
    of_servers: Given,
) -> Options:
    sided = {
        "--name": _per_side("--name", name, str),
        "--as-of": _per_side("--as-of", as_of, parse_moment),
        "--config": _per_side("--config", config, _config),
    }
    return Options({**sided, "--map-command": _aliases(map_commands), **of_keys, **of_replays, **of_servers})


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
    from rdbtool.data_directory.config import checked_aliases

    return checked_aliases(parse_pairs("--map-command", given, command_name), "--map-command")
