"""Opens a connection: it finds the server, checks its certificate, and logs in."""

import ipaddress
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from rdbkit.client.addresses import Address, Place, Sentinel, Tls
from rdbkit.client.connection import Connection, is_error, unreachable
from rdbkit.errors import BadArgument, Denied, Unreachable

if TYPE_CHECKING:
    import ssl

_NAME_MISMATCHES = (62, 64)  # These are OpenSSL's codes for a wrong host name and a wrong address.
_WRONG_LOGIN = ("WRONGPASS", "ERR invalid password")
_FAILOVER_SECONDS = 5
_POLL_SECONDS = 0.1


def connect(
    address: Address, tls: Tls, timeout_seconds: float, sentinel: Sentinel | None = None
) -> Connection:
    """With `sentinel`, the address is that of Sentinels, and the connection is to their master."""
    if sentinel is not None:
        return _connect_to_master(address, tls, timeout_seconds, sentinel)
    with _closed_on_failure(_open(address, tls, timeout_seconds)) as connection:
        _log_in(connection, address.user, address.password)
    return connection


def connect_to_sentinel(
    sentinels: Address, tls: Tls, timeout_seconds: float, sentinel: Sentinel
) -> Connection:
    """Connects to the first Sentinel that answers and knows the master."""
    failure: Unreachable | None = None
    for place in sentinels.places:
        try:
            with _closed_on_failure(
                _open(replace(sentinels, places=(place,)), tls, timeout_seconds)
            ) as connection:
                _log_in_to_sentinel(connection, sentinels, sentinel)
                master_named_by(connection, sentinel)
            return connection
        except Unreachable as error:
            failure = failure if isinstance(failure, Denied) else error
    assert failure is not None
    raise failure


def master_named_by(connection: Connection, sentinel: Sentinel) -> tuple[str, int]:
    if not (found := connection.require("SENTINEL", "get-master-addr-by-name", sentinel.master)):
        raise Unreachable(f"no Sentinel knows a master named {sentinel.master!r}", path=connection.name)
    return found[0].decode(), int(found[1])


def _log_in_to_sentinel(connection: Connection, sentinels: Address, sentinel: Sentinel) -> None:
    """If Sentinel asks for a login and none was given for it, the master's login is tried."""
    try:
        if sentinel.user or sentinel.password:
            _log_in(connection, sentinel.user, sentinel.password)
        elif is_error(connection.call("PING")):
            _log_in(connection, sentinels.user, sentinels.password)
            connection.optional("PING")
    except Denied as error:
        error.hint, error.remedy = "It was Sentinel that refused the login.", "sentinel_login"
        raise


def _connect_to_master(
    sentinels: Address, tls: Tls, timeout_seconds: float, sentinel: Sentinel
) -> Connection:
    """During a failover, a Sentinel can name a server that has become a replica.

    Then the next one is asked.
    """
    deadline = time.monotonic() + min(timeout_seconds, _FAILOVER_SECONDS)
    while True:
        with closing(connect_to_sentinel(sentinels, tls, timeout_seconds, sentinel)) as asked:
            master = replace(sentinels, places=(asked.place,)).leading_to(master_named_by(asked, sentinel))
        with _closed_on_failure(connect(master, tls, timeout_seconds)) as connection:
            if _is_master(connection):
                return connection
            if time.monotonic() > deadline:
                cause = f"the server that Sentinel names for {sentinel.master!r} is a replica"
                raise Unreachable(cause, path=sentinels.name, hint="Try again once the failover is over.")
        connection.close()
        sentinels = replace(sentinels, places=(*sentinels.places[1:], sentinels.places[0]))
        time.sleep(_POLL_SECONDS)


def _is_master(connection: Connection) -> bool:
    """A user who may not ask for ROLE may still say HELLO."""
    if role := connection.optional("ROLE"):
        return bool(role[0] == b"master")
    greeting = connection.optional("HELLO", 2) or []
    return bool(dict(zip(greeting[::2], greeting[1::2], strict=True)).get(b"role", b"master") == b"master")


@contextmanager
def _closed_on_failure(connection: Connection) -> Iterator[Connection]:
    with ExitStack() as stack:
        stack.callback(connection.close)
        yield connection
        stack.pop_all()


def _open(address: Address, tls: Tls, timeout: float) -> Connection:
    place = address.places[0]
    try:
        link = _secure_link(address, tls, timeout) if address.uses_tls else _plain_link(place, timeout)
    except (OSError, UnicodeError) as error:
        raise unreachable(error, address.name) from None
    return Connection(link, address.name, place)


def _plain_link(place: Place, timeout: float) -> socket.socket:
    if isinstance(place, tuple):
        link = socket.create_connection(place, timeout)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        link.connect(place)
        return link.dup()


def _secure_link(address: Address, tls: Tls, timeout: float) -> socket.socket:
    import ssl

    context, place = tls.context or _tls_context(tls), address.places[0]
    *earlier, last = [tls.server_name] if tls.server_name else _acceptable_names(place[0], address.given_host)
    for name in earlier:
        try:
            return context.wrap_socket(_plain_link(place, timeout), server_hostname=name)
        except ssl.SSLCertVerificationError as error:
            if error.verify_code not in _NAME_MISMATCHES:
                raise
    return context.wrap_socket(_plain_link(place, timeout), server_hostname=last)


def _acceptable_names(host: str, given_host: str | None) -> list[str]:
    """A server that we were led to may have a certificate for itself, or for the name that was given."""
    if given_host is None or given_host == host:
        return [host]
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return [given_host, host]
    return [host, given_host]


def _tls_context(tls: Tls) -> "ssl.SSLContext":
    import ssl

    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate is not None:
            # An empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        files = ", ".join(filter(None, (tls.ca, tls.certificate, tls.key)))
        raise BadArgument(f"the TLS files cannot be loaded ({files}): {error.strerror or error}") from None
    # Python 3.13 turns this on, and then refuses homemade authorities that servers and redis-cli accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if tls.is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _log_in(connection: Connection, user: bytes | None, password: bytes | None) -> None:
    """redis-cli reads a single word before the `@` as a password, and other clients as a user.

    Both are tried.
    """
    attempts = [(*filter(None, [user]), password)] if password else [(user,), (user, b"")] if user else []
    for words in attempts:
        reply = connection.call("AUTH", *words)
        if not is_error(reply):
            return
        if "without any password" in (text := str(reply)):
            if password:
                return
        elif not text.startswith(_WRONG_LOGIN):
            # A server that does not know AUTH repeats its arguments.
            connection.refuse("AUTH", text.partition(", with args")[0])
    if attempts:
        raise Denied(
            "the user or the password is wrong", path=connection.name, hint="The user may also be disabled."
        )
