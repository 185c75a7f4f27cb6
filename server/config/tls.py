"""Makes the TLS contexts that the `tls-` directives describe."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rdbkit.errors import BadArgument, Unsupported

_VERSIONS = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
_TOO_OLD = ("tlsv1", "tlsv1.1")
_VERIFY_MODES = {"yes": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "no": ssl.CERT_NONE}


class Contexts:
    """Reads the files at once. Raises BadArgument or Unsupported, with the directive's name.

    `server_context` is for clients, and `client_context` for links to other servers. As in Redis, another
    server's certificate must come from the configured authority, but may be for any name.
    """

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        has_peers = "yes" in (settings["tls-replication"], settings["tls-cluster"])
        if (has_peers or settings["tls-auth-clients"] != "no") and not self._authorities:
            raise BadArgument("tls-ca-cert-file or tls-ca-cert-dir is needed to check others' certificates")
        if settings["tls-ciphersuites"]:
            raise Unsupported("tls-ciphersuites: rdbserver cannot choose among the ciphers of TLS 1.3")
        self.server_context = self._context(ssl.PROTOCOL_TLS_SERVER, "tls")
        self.server_context.verify_mode = _VERIFY_MODES[settings["tls-auth-clients"]]
        if settings["tls-prefer-server-ciphers"] == "no":
            self.server_context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
        if settings["tls-dh-params-file"]:
            with self._blaming("tls-dh-params-file"):
                self.server_context.load_dh_params(settings["tls-dh-params-file"])
        prefix = "tls-client" if settings["tls-client-cert-file"] else "tls"
        self.client_context = self._context(ssl.PROTOCOL_TLS_CLIENT, prefix)
        self.client_context.check_hostname = False

    @property
    def _authorities(self) -> list[str]:
        return [name for name in ("tls-ca-cert-file", "tls-ca-cert-dir") if self._settings[name]]

    def _context(self, protocol: int, prefix: str) -> ssl.SSLContext:
        settings, context = self._settings, ssl.SSLContext(protocol)
        context.options |= ssl.OP_NO_RENEGOTIATION
        names = settings["tls-protocols"].lower().split() or _VERSIONS
        if unknown := [name for name in names if name not in (*_VERSIONS, *_TOO_OLD)]:
            raise BadArgument(f"tls-protocols: {unknown[0]!r} is no version; write TLSv1.2 or TLSv1.3")
        if not (versions := [_VERSIONS[name] for name in names if name in _VERSIONS]):
            raise BadArgument("tls-protocols: it must name TLSv1.2 or TLSv1.3")
        context.minimum_version, context.maximum_version = min(versions), max(versions)
        certificate, key = f"{prefix}-cert-file", f"{prefix}-key-file"
        if not (settings[certificate] and settings[key]):
            raise BadArgument(f"TLS needs {certificate} and {key}")
        with self._blaming(certificate, key):
            # Even an empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(
                settings[certificate], settings[key], os.fsencode(settings[f"{key}-pass"])
            )
        if self._authorities:
            with self._blaming(*self._authorities):
                file, folder = settings["tls-ca-cert-file"], settings["tls-ca-cert-dir"]
                context.load_verify_locations(file or None, folder or None)
        if settings["tls-ciphers"]:
            with self._blaming("tls-ciphers"):
                context.set_ciphers(settings["tls-ciphers"])
        return context

    @contextmanager
    def _blaming(self, *names: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            given = " and ".join(f"{name} {self._settings[name]}" for name in names)
            cause = str(getattr(error, "strerror", None) or error.args[0])
            if "PEM lib" in cause:
                cause = f"a file is not in the PEM format, or {names[-1]}-pass is missing or wrong"
                cause = cause if names[-1].endswith("key-file") else "a file is not in the PEM format"
            raise BadArgument(f"{given} cannot be used: {cause}") from None


def contexts_for(settings: Mapping[str, str]) -> Contexts | None:
    """Returns None if nothing uses TLS."""
    is_used = settings["tls-port"] != "0" or "yes" in (settings["tls-replication"], settings["tls-cluster"])
    return Contexts(settings) if is_used else None
