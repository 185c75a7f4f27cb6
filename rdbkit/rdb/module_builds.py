"""Works out which modules a target has, and the newest encoding version that each of them loads.

A user states how a build differs from the stock release with a list of strings, of which the later win:

    NAME          it has the module, in the version that goes with the release
    NAME:VERSION  it has the module, which loads encodings up to this version
    NAME:none     it lacks the module

A NAME is a type's name, as TYPE gives it, a module's name, as MODULE LIST gives it, `bundled` or `*`.
"""

from collections.abc import Iterable, Iterator, Mapping

from rdbkit.rdb.targets import Target

EVERY_MODULE = "*"
ANY_VERSION = 1023

_FIRST_BUNDLE = (8, 0)
_REDIS_BLOOM = {"MBbloom--": 4, "MBbloomCF": 4, "CMSk-TYPE": 0, "TopK-TYPE": 0, "TDIS-TYPE": 0}
# Search changes the version of its index definitions often, and only this one was seen to load.
_INDEXES, _KNOWN_INDEX_VERSION = "ft_index0", 23
_TYPES_OF_MODULES = {
    **dict.fromkeys(("json", "rejson"), ("ReJSON-RL",)),
    "timeseries": ("TSDB-TYPE",),
    **dict.fromkeys(("bf", "bloom"), (*_REDIS_BLOOM, "bloomfltr")),
    "search": (_INDEXES, "scdtype00", "trietype0"),
}
_BUNDLED = frozenset(name for types in _TYPES_OF_MODULES.values() for name in types) - {"bloomfltr"}
# Each group of commands.txt has the types of which a server must have one.
TYPES_OF_COMMAND_GROUPS = {
    "json": ("ReJSON-RL",),
    "timeseries": ("TSDB-TYPE",),
    "bloom": ("MBbloom--", "bloomfltr"),
    "cuckoo": ("MBbloomCF",),
    "cms": ("CMSk-TYPE",),
    "topk": ("TopK-TYPE",),
    "tdigest": ("TDIS-TYPE",),
    "search": (_INDEXES,),
    "vectorset": ("vectorset",),
}


def is_called(type_name: str, name: str) -> bool:
    """Says whether a name that a user gave covers the type."""
    name = name.casefold()
    if name == "bundled":
        return type_name in _BUNDLED
    return name in (EVERY_MODULE, type_name.casefold()) or type_name in _TYPES_OF_MODULES.get(name, ())


def is_bundled(target: Target, type_name: str) -> bool:
    """Redis ships these modules from 8.0 on, but packagers often build it without them."""
    return target.family == "redis" and target.release >= _FIRST_BUNDLE and type_name in _BUNDLED


def newest_version(target: Target, type_name: str, stated: Iterable[str] = ()) -> int | None:
    """Returns None if the target lacks the module."""
    newest = None
    if is_bundled(target, type_name) or type_name in target.modules:
        newest = _KNOWN_INDEX_VERSION if type_name == _INDEXES else usual_version(target, type_name)
    for name, _, version in (each.partition(":") for each in stated):
        if not is_called(type_name, name):
            continue
        if version:
            newest = None if version == "none" else int(version)
        elif name == EVERY_MODULE:
            newest = ANY_VERSION
        elif name.casefold() == type_name.casefold() or _goes_with(target, type_name):
            newest = max(newest or 0, usual_version(target, type_name))
    return newest


def usual_version(target: Target, type_name: str) -> int:
    redis_release = target.release if target.family == "redis" else (0, 0)
    versions = {
        "ReJSON-RL": 4 if redis_release >= (8, 8) else 3,
        "TSDB-TYPE": 9 if redis_release >= (8, 6) else 8,
        **_REDIS_BLOOM,
        "bloomfltr": 1,
        "vectorset": 0,
    }
    return versions.get(type_name, ANY_VERSION)


def _goes_with(target: Target, type_name: str) -> bool:
    """Valkey's modules `bf` and `search` share only their names with those of Redis."""
    if target.family == "redis":
        return type_name != "bloomfltr"
    return type_name not in (*_REDIS_BLOOM, *_TYPES_OF_MODULES["search"])


def stated_by_writers(target: Target, writers: Iterable[Target]) -> list[str]:
    """A bundled Search loads the definitions that its own release or an earlier one wrote."""
    is_no_older = all(each.family == "redis" and each.release <= target.release for each in writers)
    return [_INDEXES] if is_no_older and is_bundled(target, _INDEXES) else []


def stated_by_server(modules: Mapping[str, int]) -> Iterator[str]:
    """Describes a running server, given the name and the release of each module in its list.

    A release such as 8.8.1 is the number 80801, and its candidates have the minor number before.
    """
    yield from ("bundled:none", "vectorset:none")
    for name, release in modules.items():
        is_of_redis = 20000 <= release < 999999
        match name.casefold():
            case "rejson" | "json":
                yield f"json:{4 if name == 'ReJSON' and release >= 80700 else 3}"
            case "timeseries":
                yield f"timeseries:{9 if release >= 80500 else 8 if release >= 11200 else 7}"
            case "bf":
                yield from _REDIS_BLOOM if is_of_redis else ["bloomfltr"]
            case "search" if is_of_redis:
                yield from _TYPES_OF_MODULES["search"]
            case "vectorset":
                yield name
