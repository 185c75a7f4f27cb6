"""Certificates for tests. As in many homemade ones, the authority lacks what strict X.509 asks of it."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import REDIS_8_8


class Issued(NamedTuple):
    authority: Path
    certificate: Path
    key: Path

    @property
    def settings(self):
        """Returns the TLS settings for a server."""
        return {
            "tls_ca_cert_file": self.authority,
            "tls_cert_file": self.certificate,
            "tls_key_file": self.key,
            "tls_auth_clients": "no",
        }


def issue(directory, names):
    """`names` are such as `DNS:localhost,IP:127.0.0.1`."""
    folder, new_key = (
        Path(tempfile.mkdtemp(dir=directory)),
        "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes",
    )
    (folder / "names").write_text(f"subjectAltName={names}\n")
    for command in (
        f"req -x509 {new_key} -days 1 -subj /CN=authority -keyout ca.key -out ca.crt",
        f"req {new_key} -subj /CN=server -keyout own.key -out own.csr",
        "x509 -req -in own.csr -CA ca.crt -CAkey ca.key -days 1 -extfile names -out own.crt",
    ):
        subprocess.run(
            [REDIS_8_8.program("openssl"), *command.split()], cwd=folder, check=True, capture_output=True
        )
    return Issued(folder / "ca.crt", folder / "own.crt", folder / "own.key")
