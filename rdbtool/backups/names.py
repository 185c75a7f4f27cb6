"""Gives each source the name under which its backups are kept."""

import hashlib
import os
import re

from rdbkit.errors import BadArgument
from rdbkit.io.hosts import is_loopback
from rdbkit.io.stores import is_store_url
from rdbtool.live.servers import Server
from rdbtool.sources.backup_catalog import NAME

_LONGEST_SLUG, _SHOWN_HOST = 80, 12


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise BadArgument(
            f"a backup's name takes up to 100 letters, digits, dots, dashes and underscores, not {name!r}"
        )
    return name


def name_of_server(server: Server, *, is_cluster: bool) -> str:
    """Returns a name that no other server gets."""
    places = server.address.places
    if server.sentinel_master is not None:  # Most masters are called mymaster.
        return _slug(server.sentinel_master, repr(sorted(map(repr, places))))
    place = places[0]
    slug = _slug(f"{place[0].lower()}-{place[1]}") if isinstance(place, tuple) else name_of_path(place)
    return f"{slug}-cluster" if is_cluster else slug


def name_of_path(path: str) -> str:
    return _slug("stdin" if path == "-" else path if is_store_url(path) else os.path.abspath(path))


def on_this_host(name: str) -> str:
    """In a bucket, the name of a path or of `localhost` would stand for another source on each host."""
    import socket

    host = socket.gethostname()
    return f"{_slug(host)[:_SHOWN_HOST]}-{_slug(name, host)}"


def is_on_this_host(server: Server) -> bool:
    return all(isinstance(each, str) or is_loopback(each[0]) for each in server.address.places)


def _slug(place: str, more: str = "") -> str:
    """A hash is added if the slug alone could stand for another place too."""
    slug = re.sub(r"[^A-Za-z0-9_.]+", "-", place).strip("-.")[-_LONGEST_SLUG:].lstrip("-.")
    digest = hashlib.sha256(os.fsencode(place + more)).hexdigest()[:6]
    return slug if slug == place and not more else f"{slug}-{digest}".lstrip("-")
