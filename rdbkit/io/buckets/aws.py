"""Does for S3 what obstore leaves out: it reads the AWS CLI's profiles, and aborts unfinished uploads.

Amazon's own library would do both, but is a third of the size that all of rdbkit may have.
"""

import configparser
import hashlib
import hmac
import os
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import Request, urlopen
from xml.etree import ElementTree

from rdbkit.errors import Denied

_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_KEY_SETTINGS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_OTHER_LOGINS = {"credential_process", "role_arn", "sso_session", "sso_start_url", "login_session"}
_TIMEOUT_SECONDS = 30


class Keys(NamedTuple):
    access_key_id: str
    secret_access_key: str
    session_token: str


def read_profile() -> dict[str, str]:
    name, found = os.environ.get("AWS_PROFILE") or "default", dict[str, str]()
    for variable, file, section in (
        ("AWS_CONFIG_FILE", "config", name if name == "default" else f"profile {name}"),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name),
    ):
        path = os.path.expanduser(os.environ.get(variable) or f"~/.aws/{file}")
        try:
            (parser := configparser.RawConfigParser(strict=False)).read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError):  # Its message would quote a line, which can hold a key.
            raise Denied("the file of AWS's settings cannot be parsed", path=path) from None
        found |= parser[section] if parser.has_section(section) else {}
    if not found and name != "default":
        raise Denied(f"AWS_PROFILE names {name}, which is in neither of AWS's files")
    return found


def find_keys(profile: Mapping[str, str], *, may_ask_machine: bool) -> Keys | None:
    """Returns None if obstore is to get the keys of the container's or the machine's role."""
    for settings in ({name: os.environ.get(name.upper(), "") for name in _KEY_SETTINGS}, profile):
        if (keys := Keys(*(settings.get(name, "") for name in _KEY_SETTINGS))).access_key_id:
            return keys
    if _OTHER_LOGINS & profile.keys():
        raise Denied("the AWS profile has no keys of its own", remedy="export_aws_keys")
    if not (may_ask_machine or any(map(os.environ.get, _ROLE_VARIABLES))):
        hint = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        raise Denied("no credentials for S3 were found", hint=hint)
    return None


class Uploads(NamedTuple):
    bucket_url: str
    region: str
    keys: Keys
    authority: str | None

    def abort(self, prefix: str) -> None:
        """One page of a thousand is enough, since a prefix names the files of one backup."""
        with suppress(OSError, HTTPException, ElementTree.ParseError):
            page = ElementTree.fromstring(self._send("GET", "", {"prefix": prefix, "uploads": ""}))
            for upload in page.iterfind("{*}Upload"):
                if (key := upload.findtext("{*}Key", "")).startswith(prefix):
                    self._send("DELETE", f"/{quote(key)}", {"uploadId": upload.findtext("{*}UploadId", "")})

    def _send(self, method: str, path: str, query: Mapping[str, str]) -> bytes:
        """Signs the request with version 4 of Amazon's signature."""
        url = urlsplit(f"{self.bucket_url}{path}?{urlencode(sorted(query.items()), quote_via=quote)}")
        moment, empty = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256().hexdigest()
        headers = {"host": url.netloc, "x-amz-content-sha256": empty, "x-amz-date": moment}
        headers |= {"x-amz-security-token": self.keys.session_token} if self.keys.session_token else {}
        names, scope = ";".join(headers), f"{moment[:8]}/{self.region}/s3/aws4_request"
        lines = [method, url.path, url.query, *(f"{name}:{value}" for name, value in headers.items()), ""]
        digest = hashlib.sha256("\n".join([*lines, names, empty]).encode()).hexdigest()
        signature = f"AWS4{self.keys.secret_access_key}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest}"):
            signature = hmac.digest(signature, part.encode(), "sha256")
        fields = f"Credential={self.keys.access_key_id}/{scope}, SignedHeaders={names}"
        request = Request(url.geturl(), headers=headers, method=method)
        request.add_unredirected_header(
            "Authorization", f"AWS4-HMAC-SHA256 {fields}, Signature={signature.hex()}"
        )
        context = ssl.create_default_context(cafile=self.authority)
        with urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as response:
            return bytes(response.read())
