"""Where a server is, and how to be let in. No password is ever part of a name or a message."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, unquote_to_bytes

from rdbkit.errors import BadArgument

_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "unix")
_HOST = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]*))(?::(\d{1,5}))?")
_SECRET = re.compile(r"(?<=://)[^/\s]\S*@|(?<=[?&]password=)[^&\s]*")
_PORT, _SENTINEL_PORT = 6379, 26379


@dataclass(frozen=True)
class Tls:
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None
    is_insecure: bool = False


@dataclass(frozen=True)
class Address:
    """`places` are hosts with ports, or one socket's path. Only Sentinels come in numbers."""

    name: str
    places: tuple[tuple[str, int] | str, ...]
    uses_tls: bool = False
    db: int = 0
    user: bytes | None = field(default=None, repr=False)
    password: bytes | None = field(default=None, repr=False)


def is_url(text: str) -> bool:
    """Or a mistyped one, which can hold a password all the same."""
    return bool(re.match(rf"(?i)[a-z][a-z+]*://|({'|'.join(_SCHEMES)}):[/:]", text))


def without_secrets(text: str) -> str:
    return _SECRET.sub("", text)


def parse_address(url: str, *, is_sentinel: bool = False) -> Address:
    """`redis://[[user]:password@]host[:port][/db]`, or `unix://[[user]:password@]/path`."""
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES or "://" not in url:
        what = f"a {scheme}:// address" if scheme.isalpha() and "://" in url else "this"
        hint = "Write redis://host:port, rediss://... or unix:///path."
        raise BadArgument(f"{what} is not a server's", hint=hint)
    login, _, rest = ("", "", rest) if rest.startswith("/") else rest.rpartition("@")
    rest, _, query = rest.partition("?")
    name, extras = f"{scheme}://{rest}", dict(parse_qsl(query))
    if unknown := extras.keys() - {"db", "password"}:
        raise BadArgument(
            f"the address has the parameter {min(unknown)!r}", path=name, hint="Use flags; see --help."
        )
    hosts, _, db = ("", "", "") if scheme == "unix" else rest.partition("/")
    found = [_HOST.fullmatch(each) for each in hosts.split(",")]
    db = extras.get("db", db) or "0"
    if not all(each and int(each[3] or 0) < 1 << 16 for each in found) or not re.fullmatch(r"[0-9]{1,9}", db):
        raise BadArgument(
            "the host, port or database in the address cannot be read", hint="Write redis://host:port."
        )
    if len(found) > 1 and not is_sentinel:
        raise BadArgument(
            "only Sentinels can be listed with commas", path=name, hint="Add --sentinel MASTER."
        )
    port = _SENTINEL_PORT if is_sentinel else _PORT
    places = tuple((each[1] or each[2] or "localhost", int(each[3] or port)) for each in found if each)
    user, has_password, password = login.partition(":")
    password = password if has_password else extras.get("password", "")
    return Address(
        name,
        (unquote(rest),) if scheme == "unix" else places,
        scheme in ("rediss", "valkeys"),
        int(db),
        unquote_to_bytes(user) or None,
        unquote_to_bytes(password) or None,
    )
