"""Describes where a program's data comes from and goes to."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from typing import IO, Any, TypeAlias

from rdbkit.errors import BadArgument
from rdbkit.io.buffering import buffered
from rdbkit.io.encryption import identities_in
from rdbkit.kernels._filter import KeyFilter
from rdbkit.plain import as_bytes
from rdbkit.rdb.read.reader import Reader
from rdbtool.api.arguments import Duration, Moment, PathName, Text, duration_ms, each_of, moment_ms
from rdbtool.common.endpoints import Options
from rdbtool.common.outputs import open_files, require_rdb_name
from rdbtool.common.paths import STANDARD_STREAM, shown_name
from rdbtool.common.units import SECOND, now_ms, parse_size
from rdbtool.data_directory.config import checked_aliases, read_config
from rdbtool.live.servers import ServerDestination
from rdbtool.sources.identify import identified, open_dataset

Location: TypeAlias = PathName | IO[bytes]


def _setting(
    flag: str, convert: Callable[[Any], object] = lambda given: given, default: object = None
) -> Any:
    """Declares a field that gives its value to the sources and destinations that declare this option."""
    return field(default=default, kw_only=True, metadata={"flag": flag, "convert": convert})


def _seconds(duration: Duration) -> float:
    if not (milliseconds := duration_ms(duration)):
        raise BadArgument("timeout must be at least 1ms")
    return milliseconds / SECOND


def _size(size: int | str) -> int:
    if (found := parse_size(size) if isinstance(size, str) else size) <= 0:
        raise BadArgument("max_memory must be above 0")
    return found


def _identities(paths: PathName | Iterable[PathName]) -> list[object] | None:
    return [each for path in each_of(paths) for each in identities_in(os.fspath(path))] or None


def _aliases(names: Mapping[str, str]) -> Mapping[bytes, bytes] | None:
    pairs = {as_bytes(logged).upper(): as_bytes(usual).upper() for logged, usual in names.items()}
    return checked_aliases(pairs, "map_commands") or None


@dataclass(frozen=True, repr=False)
class _Endpoint:
    location: Location
    cluster: bool = _setting("--cluster", default=False)
    password: Text | None = _setting("--password-file", as_bytes)
    timeout: Duration | None = _setting("--timeout", _seconds)
    tls_ca: PathName | None = _setting("--tls-ca", os.fspath)
    tls_cert: PathName | None = _setting("--tls-cert", os.fspath)
    tls_key: PathName | None = _setting("--tls-key", os.fspath)
    sni: str | None = _setting("--sni")
    tls_insecure: bool = _setting("--tls-insecure", default=False)
    sentinel: str | None = _setting("--sentinel")
    sentinel_user: Text | None = _setting("--sentinel-user", as_bytes)
    sentinel_password: Text | None = _setting("--sentinel-password-file", as_bytes)

    def __post_init__(self) -> None:
        given = {name for name, value in vars(self).items() if value}
        for name, needed in _NEEDS.items():
            if name in given and needed not in given:
                raise BadArgument(f"{name} has no effect without {needed}")
        for pair in _CLASHES:
            if given.issuperset(pair):
                raise BadArgument(" cannot go with ".join(pair))

    def __repr__(self) -> str:
        """Passwords are left out, since this can end up in a log."""
        return f"<{type(self).__name__} {shown_name(name_of(self.location))}>"


_NEEDS = {
    "tls_key": "tls_cert",
    "sentinel_user": "sentinel",
    "sentinel_password": "sentinel",
    "from_replicas": "cluster",
}
_CLASHES = (("tls_ca", "tls_insecure"), ("cluster", "sentinel"), ("scan", "allow_disk_sync"))


@dataclass(frozen=True, repr=False)
class Server(_Endpoint):
    """Is the URL of a server or a cluster that receives data, with what it takes to connect."""

    location: str


@dataclass(frozen=True, repr=False)
class Source(_Endpoint):
    """Is a path, a URL or a binary file, with how to read it. A setting without effect is refused."""

    name: str | None = _setting("--name")
    as_of: Moment | None = _setting("--as-of", moment_ms)
    identity: PathName | Sequence[PathName] | None = _setting("--identity", _identities)
    config: PathName | None = _setting("--config", lambda path: read_config(os.fspath(path)))
    map_commands: Mapping[str, str] | None = _setting("--map-command", _aliases)
    max_memory: int | str | None = _setting("--max-memory", _size)
    server: PathName | None = _setting("--server", os.fspath)
    from_replicas: bool = _setting("--from-replicas", default=False)
    scan: bool = _setting("--scan", default=False)
    allow_disk_sync: bool = _setting("--allow-disk-sync", default=False)


AnySource: TypeAlias = Source | Location


def name_of(location: Location) -> str:
    """An open file keeps its path if it has one, so that no output can replace it."""
    if isinstance(location, str | os.PathLike):
        return os.fspath(location)
    if not hasattr(location, "read"):
        raise TypeError(f"a {type(location).__name__} is no path, URL or binary file")
    name = getattr(location, "name", None)
    return name if isinstance(name, str) and os.path.isfile(name) else STANDARD_STREAM


def name_and_options(given: AnySource | Server) -> tuple[str, Options]:
    endpoint = given if isinstance(given, _Endpoint) else Source(given)
    values, spellings = dict[str, object](), dict[str, str]()
    for each in fields(endpoint):
        if each.metadata and (value := getattr(endpoint, each.name)) is not None:
            values[flag := each.metadata["flag"]] = each.metadata["convert"](value)
            spellings[flag] = each.name
    options = Options(values, spellings)
    if not isinstance(endpoint.location, str | os.PathLike):
        options.offer("stream", endpoint.location)
    return name_of(endpoint.location), options


@contextmanager
def readers_of(
    sources: Sequence[AnySource], selection: KeyFilter, *, rereadable: bool = False
) -> Iterator[list[Reader]]:
    """Every source's settings are checked before any server is contacted."""
    named, clock_ms = [*map(name_and_options, sources)], now_ms()
    with ExitStack() as stack:
        chosen = []
        for name, options in named:
            options.offer("filters", selection)
            options.offer("shared clock", clock_ms)
            chosen += stack.enter_context(identified([name], options, None))
        yield [stack.enter_context(open_dataset(each, rereadable=rereadable)) for each in chosen]


def destination_of(server: str | Server) -> ServerDestination:
    url, options = name_and_options(Server(server) if isinstance(server, str) else server)
    destination = ServerDestination.at(url, options)
    options.refuse_unused()
    return destination


@contextmanager
def rdb_outputs(
    outputs: Sequence[Location], sources: Sequence[AnySource], *, overwrite: bool
) -> Iterator[list[Any]]:
    """Yields a binary file for each output. One that has a name gets all of the data or none."""
    names = [os.fspath(each) for each in outputs if isinstance(each, str | os.PathLike)]
    if not names:
        with ExitStack() as stack:
            yield [stack.enter_context(buffered(each)) for each in outputs]
        return
    for name in names:
        require_rdb_name(name)
    inputs = [name_of(each.location if isinstance(each, Source) else each) for each in sources]
    with open_files(names, sources=inputs, replaces=overwrite) as files:
        yield files
