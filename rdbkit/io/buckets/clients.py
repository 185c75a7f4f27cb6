"""Connects to a bucket with its provider's usual settings, and turns its failures into our errors."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from obstore import exceptions, store

from rdbkit.errors import BadArgument, Denied, Unreachable
from rdbkit.io.buckets import aws
from rdbkit.io.hosts import is_loopback

# A lease relies on a small request ending soon. A part of an upload may need long on a slow line.
_SMALL_TIMEOUT, _BULK_TIMEOUT = timedelta(seconds=30), timedelta(minutes=10)
_SMALL_RETRYING, _BULK_RETRYING = timedelta(seconds=60), timedelta(minutes=4)
_VARIABLE_PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
_CONNECTION_STRING = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
}


class Bucket:
    """`small` and `bulk` are obstore's clients, for requests of those sizes. `impatient` repeats none."""

    def __init__(self, scheme: str, name: str) -> None:
        self.scheme, self.name = scheme, name
        self.ended_leases = set[str]()  # The store may have been away when their claims were to be removed.

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.scheme, self.name)

    @cached_property
    def small(self) -> Any:
        return self._client(_SMALL_TIMEOUT, _SMALL_RETRYING)

    @cached_property
    def bulk(self) -> Any:
        return self._client(_BULK_TIMEOUT, _BULK_RETRYING)

    @cached_property
    def impatient(self) -> Any:
        return self._client(_SMALL_TIMEOUT, timedelta())

    def drop_uploads(self, prefix: str) -> None:
        """Azure drops them by itself. Google, and S3 under a role, need a lifecycle rule for that."""
        if self.scheme == "s3" and self._keys is not None:
            region = self._settings["region"]
            endpoint = self._settings.get("endpoint") or f"https://s3.{region}.amazonaws.com"
            aws.Uploads(f"{endpoint}/{self.name}", region, self._keys, self._authority).abort(prefix)

    def _client(self, timeout: timedelta, retrying: timedelta) -> Any:
        with translated(f"{self.scheme}://{self.name}"):
            return self._new_client(timeout, retrying)

    def _new_client(self, timeout: timedelta, retrying: timedelta) -> Any:
        options: Any = {"timeout": timeout, "allow_http": self._allows_http()}
        if self.scheme == "s3" and self._authority:
            options["root_certificate"] = Path(self._authority).read_bytes()
        kind: Any = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[self.scheme]
        return kind(
            self.name, client_options=options, retry_config={"retry_timeout": retrying}, **self._settings
        )

    def _allows_http(self) -> bool:
        if self._settings.get("use_emulator"):
            return True
        endpoint = urlsplit(self._settings.get("endpoint") or self._settings.get("base_url") or "")
        variable = f"{_VARIABLE_PREFIXES[self.scheme]}_ALLOW_HTTP"
        if endpoint.scheme == "http" and not (is_loopback(endpoint.hostname or "") or _is_set(variable)):
            cause = f"the endpoint on {endpoint.hostname} is plain HTTP, which anyone on the way can read"
            raise BadArgument(cause, hint=f"Use https://, or set {variable}=true.")
        return endpoint.scheme == "http"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """obstore reads its own variables. These are the ones of the providers' tools that it lacks."""
        found = {"s3": self._s3_settings, "gs": _google_settings, "az": _azure_settings}[self.scheme]()
        return {name: value for name, value in found.items() if value}

    @cached_property
    def _profile(self) -> dict[str, str]:
        return aws.read_profile()

    @cached_property
    def _keys(self) -> aws.Keys | None:
        if _is_set("AWS_SKIP_SIGNATURE"):
            return None
        return aws.find_keys(self._profile, may_ask_machine=not _is_set("AWS_EC2_METADATA_DISABLED"))

    @property
    def _authority(self) -> str | None:
        return _variable("AWS_CA_BUNDLE") or self._profile.get("ca_bundle")

    def _s3_settings(self) -> dict[str, Any]:
        endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        endpoint = (endpoint or self._profile.get("endpoint_url") or "").rstrip("/")
        if endpoint and urlsplit(endpoint).scheme not in ("http", "https"):
            raise BadArgument("the S3 endpoint must begin with https:// or http://")
        return {
            "endpoint": endpoint,
            "region": _variable("AWS_REGION", "AWS_DEFAULT_REGION")
            or self._profile.get("region", "us-east-1"),
            # Amazon takes no upload without a checksum into a bucket that has an object lock.
            "checksum_algorithm": None if endpoint else "SHA256",
            # A request for several deletions hides which of them were denied.
            "disable_bulk_delete": True,
            **(self._keys._asdict() if self._keys else {}),
        }


def _google_settings() -> dict[str, Any]:
    return {"base_url": _variable("GOOGLE_BASE_URL")}


def _azure_settings() -> dict[str, Any]:
    pairs = (each.partition("=") for each in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    given = {name.strip().lower(): value.strip() for name, _, value in pairs}
    return {
        "account_name": _variable("AZURE_STORAGE_ACCOUNT"),
        "account_key": _variable("AZURE_STORAGE_KEY"),
        "endpoint": _variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
        "use_emulator": _is_set("AZURE_STORAGE_USE_EMULATOR"),
    } | {setting: given[name] for name, setting in _CONNECTION_STRING.items() if name in given}


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "true", "yes", "on", "y")


@contextmanager
def translated(place: str) -> Iterator[None]:
    """A file that is missing or already there raises the same error as it would on a disk."""
    try:
        yield
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise _failure(error, place) from None
        raise FileNotFoundError(errno.ENOENT, "there is no such object", place) from None
    except exceptions.AlreadyExistsError:
        raise FileExistsError(errno.EEXIST, "the object exists", place) from None
    except exceptions.BaseError as error:
        raise _failure(error, place) from None


def _failure(error: Exception, place: str) -> Unreachable:
    """Keeps only what the service answered, since a request's address can hold a signature."""
    text = str(error).partition("\n\nDebug source")[0]
    answer = [*filter(None, (_element(name, text) for name in ("Code", "Message")))]
    status = re.search(r"status code: (\d{3}[\w ]*)", text)
    cause = ": ".join(answer) or (status and status[1]) or re.sub(r"\?\S*", "", text.partition("\n")[0])
    is_denied = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
    if is_denied or (status and status[1][:3] in ("401", "403")):
        return Denied(f"the store denied the request: {cause}", path=place, hint="Check the credentials.")
    hint = "Set AWS_REGION to the bucket's region." if "region" in cause.lower() else None
    return Unreachable(f"the store failed: {cause}", path=place, hint=hint)


def _element(name: str, text: str) -> str | None:
    found = re.search(rf"<{name}>([^<\n]*)", text)
    return found and found[1]
