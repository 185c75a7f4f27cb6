"""Finds the store that a path or an address names. The library for buckets is imported only for one."""

from pathlib import Path

from rdbkit.io.stores import LocalStore, Store, is_store_url


def open_store(place: str) -> Store:
    """Takes a directory's path, or an `s3://`, `gs://` or `az://` prefix."""
    if not is_store_url(place):
        return LocalStore(Path(place))
    from rdbkit.io.buckets.store import ObjectStore

    return ObjectStore.at(place)


def store_holding(place: str) -> tuple[Store, str]:
    """Takes the path or the address of a file, and returns its store and its name there."""
    if not is_store_url(place):
        return LocalStore(Path(place).parent), Path(place).name
    from rdbkit.io.buckets.store import ObjectStore

    return ObjectStore.at(place).parent_and_name()
