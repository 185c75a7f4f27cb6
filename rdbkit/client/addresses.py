"""Parses a server's address and login. A password never appears in a name or a message."""

import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, TypeAlias
from urllib.parse import SplitResult, parse_qsl, unquote, unquote_to_bytes, urlsplit

from rdbkit.errors import BadArgument

if TYPE_CHECKING:
    import ssl

_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "unix")
_HOST = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]*))(?::(\d{1,5}))?")
_PASSWORD_PARAMETER = re.compile(r"(?i)[?&]password=")
# This matches a user and password after a scheme anywhere in the text, or at the start of a bare address.
_LOGIN = re.compile(rf"(?is)://.*@|^(({'|'.join(_SCHEMES)}):?/*)?[^/:]*:.*@")
_UNREADABLE = "the host, port or database in the address cannot be read"
_PORT, _SENTINEL_PORT = 6379, 26379

Place: TypeAlias = tuple[str, int] | str  # A place is a host and port, or a socket's path.


@dataclass(frozen=True)
class Tls:
    ca: str | None = None
    certificate: str | None = None
    key: str | None = None
    is_insecure: bool = False
    server_name: str | None = None  # This replaces the host's name for SNI and for checking the certificate.
    context: "ssl.SSLContext | None" = None  # This replaces the files and `is_insecure`.


@dataclass(frozen=True)
class Sentinel:
    """Holds the name that the Sentinels use for a master, and the Sentinels' own login."""

    master: str
    user: bytes | None = field(default=None, repr=False)
    password: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Address:
    """Only Sentinels have several `places`."""

    name: str
    places: tuple[Place, ...]
    uses_tls: bool = False
    db: int = 0
    user: bytes | None = field(default=None, repr=False)
    password: bytes | None = field(default=None, repr=False)
    given_host: str | None = None  # The user named this host, and it led us to this server.

    def leading_to(self, place: Place) -> Self:
        asked = self.places[0]
        return replace(self, places=(place,), given_host=asked[0] if isinstance(asked, tuple) else None)


def is_url(text: str) -> bool:
    """A mistyped URL counts too, since it can still hold a password."""
    return bool(re.match(rf"(?i)[a-z][a-z0-9+]*://|({'|'.join(_SCHEMES)}):[/:]", text))


def has_login(text: str) -> bool:
    """Returns whether the text may hold a password, even in a mistyped address. Never print such text."""
    return bool(_LOGIN.search(text) or _PASSWORD_PARAMETER.search(text))


def parse_address(url: str, *, is_sentinel: bool = False) -> Address:
    """Parses `redis://[[user]:password@]host[:port][/db]` or `unix://[[user]:password@]/path`."""
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES or "://" not in url:
        what = (
            f"an address of the form {scheme}://..." if scheme.isalnum() and "://" in url else "this address"
        )
        hint = "Write redis://host:port, rediss://... or unix:///path."
        raise BadArgument(f"{what} is not a server address", hint=hint)
    login, parts = _split(scheme, rest)
    name, extras = (
        f"{scheme}://{parts.netloc}{parts.path}",
        dict(parse_qsl(parts.query, keep_blank_values=True)),
    )
    if (
        extras.keys() - {"db", "password"}
        or "@/" in parts.path
        or (scheme == "unix" and parts.netloc.count(":"))
    ):
        hint = "The form is [[user]:password@]host[:port]. Write & in a password as %26."
        raise BadArgument("the address has a parameter or a login that cannot be read", hint=hint)
    found = [_HOST.fullmatch(each) for each in ("" if scheme == "unix" else parts.netloc).split(",")]
    db = extras.get("db", "" if scheme == "unix" else parts.path[1:]) or "0"
    if not all(each and int(each[3] or 0) < 1 << 16 for each in found) or not re.fullmatch(r"[0-9]{1,9}", db):
        raise BadArgument(_UNREADABLE, hint="Write redis://host:port.")
    if len(found) > 1 and not is_sentinel:
        raise BadArgument("only Sentinels can be listed with commas", path=name, remedy="sentinel")
    port = _SENTINEL_PORT if is_sentinel else _PORT
    places = tuple((each[1] or each[2] or "localhost", int(each[3] or port)) for each in found if each)
    user, has_password, password = login.partition(":")
    password = password if has_password else extras.get("password", "")
    return Address(
        name,
        (unquote(parts.netloc + parts.path),) if scheme == "unix" else places,
        scheme in ("rediss", "valkeys"),
        int(db),
        unquote_to_bytes(user) or None,
        unquote_to_bytes(password) or None,
    )


def _split(scheme: str, rest: str) -> tuple[str, SplitResult]:
    """The login is taken off first, since people leave / ? # and @ in their passwords unescaped."""
    parameter = _PASSWORD_PARAMETER.search(rest)
    before_password = rest[: parameter.start() if parameter else None]
    if scheme != "unix":
        end = before_password.rfind("@")
    elif rest.startswith("/"):
        end = -1
    else:  # A socket's path can hold an @ too.
        end = before_password.find("@/") if "@/" in before_password else before_password.rfind("@")
    try:
        return rest[: max(end, 0)], urlsplit(f"//{rest[end + 1 :]}", allow_fragments=False)
    except ValueError:
        raise BadArgument(_UNREADABLE, hint="Write redis://host:port.") from None
