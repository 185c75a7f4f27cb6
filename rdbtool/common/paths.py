"""Checks the names of files and directories that a command line gives."""

import errno
import os
import re
from collections.abc import Sequence
from pathlib import Path

from rdbkit.aof.locate import files_of
from rdbkit.client.addresses import has_login, is_url
from rdbkit.errors import BadArgument
from rdbkit.io.durable import keep_clear, overlap_with
from rdbkit.io.places import open_store
from rdbkit.io.stores import LocalStore, Store, is_store_url

STANDARD_STREAM = "-"

_PASSWORD_AT_PORT = re.compile(r"[^/]+@[\w.:\[\]-]+:\d{2,5}(/\d*)?")


def is_address(text: str) -> bool:
    """Says whether the text is a URL, or a server's address without a scheme. Both can hold a password."""
    if is_url(text):
        return True
    if not (has_login(text) or _PASSWORD_AT_PORT.fullmatch(text)):
        return False
    first_part = text.partition("/")[0]
    return not os.path.exists(text) and ("://" in text or not os.path.exists(first_part))


def local_path(text: str, what: str) -> Path:
    """Refuses whatever is not the name of a file or a directory on this machine. `what` is its role."""
    if is_address(text):
        hint = "Name a local path. If a file's name only looks like an address, write ./ in front of it."
        raise BadArgument(f"{what} must be a local path, and cannot be {address_kind(text)}", hint=hint)
    if text in ("", STANDARD_STREAM):
        raise BadArgument(f"{what} must be a local path, and cannot be {text!r}")
    return Path(text)


def store_named(text: str, what: str) -> Store:
    """Takes a directory or a prefix in a bucket. `what` is its role."""
    if is_address(text) and not is_store_url(text):
        hint = "Name a directory, or a prefix that begins with s3://, gs:// or az://."
        raise BadArgument(f"{what} cannot be {address_kind(text)}", hint=hint)
    return open_store(text) if is_store_url(text) else LocalStore(local_path(text, what))


def existing_store(text: str, what: str) -> Store:
    """An empty prefix is a missing directory: it is mistyped, or all of its backups are gone."""
    if not (store := store_named(text, what)).is_local and not store.list():
        raise FileNotFoundError(errno.ENOENT, "there is no such object or prefix", text)
    return store


def keep_clear_of_sources(output: str, sources: Sequence[str]) -> None:
    """Refuses an output that is, holds or lies inside a source, on this machine or in a bucket."""
    if not is_store_url(output):
        keep_clear(Path(output), source_paths(*sources))
        return
    own = f"{open_store(output).locate()}/"
    for source in filter(is_store_url, sources):
        if own.startswith(other := f"{open_store(source).locate()}/") or other.startswith(own):
            raise overlap_with(source, output)


def address_kind(text: str) -> str:
    """Describes an address by its scheme only, since the rest can hold a password."""
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+]*)://", text)
    return f"an address of the form {found[1]}://..." if found else "a server's address"


def shown_name(source: str) -> str:
    """Returns a source's name without any login."""
    return re.sub(r"(?s)(?<=://).*@|\?.*", "", source) if is_address(source) else source


def source_paths(*names: str) -> list[Path]:
    """Returns the files that no output may touch, including one that is redirected to standard input."""
    local = ("/dev/stdin" if name == STANDARD_STREAM else name for name in names if name and not is_url(name))
    return [file for name in local for file in files_of(Path(name))]
