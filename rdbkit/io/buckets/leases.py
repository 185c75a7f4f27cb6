"""Locks a name in a bucket, among any number of hosts.

Each contender writes a claim of its own and then lists all claims. Of two contenders at least one sees the
other, so this needs neither conditional writes nor the right to delete. Ages are taken from the store's
clock. A claim is an empty object named `MACHINE-PID-TOKEN.SERIAL`, and `MACHINE-PID-TOKEN.ended` ends it.
"""

import hashlib
import os
import random
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore

from rdbkit.errors import Denied, Refused, Unreachable
from rdbkit.io.buckets.clients import Bucket, translated
from rdbkit.io.buckets.transfers import put, repeated

_RENEWAL_SECONDS = 45
_TRUSTED_SECONDS = 180  # The holder changes nothing after this long without a renewal.
_LIFE = timedelta(minutes=5)  # Others wait this long, which leaves time for a request that is under way.
_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 3, 0.5
_ENDED = "ended"
_CLAIM = re.compile(rf"(([0-9a-f]+)-(\d{{1,9}})-[0-9a-f]+)\.(\d+|{_ENDED})")


class Lease:
    def __init__(self, bucket: Bucket, folder: str, place: str) -> None:
        self._bucket, self._folder, self._place = bucket, folder, place
        self._holder = f"{_machine()}-{os.getpid()}-{os.urandom(4).hex()}"
        self._serial = 0
        self._renewed = _clocks()

    def require(self) -> None:
        """Either clock alone can miss a pause, such as that of a suspended machine."""
        if any(now - then > _TRUSTED_SECONDS for now, then in zip(_clocks(), self._renewed, strict=True)):
            cause = "the lock could not be renewed in time, so another run may have taken it"
            raise Unreachable(cause, path=self._place)

    def take(self) -> bool:
        self.renew()
        listed = repeated(lambda: obstore.list(self._bucket.small, self._folder).collect(), self._place)
        claims = [
            (found, each["last_modified"])
            for each in listed
            if (found := _CLAIM.fullmatch(each["path"].rpartition("/")[2]))
        ]
        if not (own := [moment for found, moment in claims if found[1] == self._holder]):
            raise Unreachable("the store does not list an object that it has just taken", path=self._place)
        ended = {found[1] for found, _ in claims if found[4] == _ENDED or _has_died(found[2], int(found[3]))}
        live = {found[1] for found, moment in claims if own[0] - moment < _LIFE} - ended
        live -= self._bucket.ended_leases
        with suppress(Denied):
            for name in sorted(found[0] for found, _ in claims if found[1] not in live):
                self._delete(name)
        return live == {self._holder}

    def renew(self) -> None:
        """A new name is used each time, since some stores take overwriting for deleting."""
        began = _clocks()
        self._write(f"{self._holder}.{self._serial + 1}")
        self._serial += 1
        self.require()
        self._renewed = began
        if self._serial > 2:  # A listing that is under way may have passed the place of the newest claim.
            with suppress(Denied):
                self._delete(f"{self._holder}.{self._serial - 2}")

    def keep_until(self, done: threading.Event) -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with suppress(Unreachable):
                self.renew()

    def end(self) -> None:
        self._bucket.ended_leases.add(self._holder)
        with suppress(Unreachable):  # The claim then runs out by itself.
            try:
                for serial in range(max(self._serial - 1, 1), self._serial + 1):
                    self._delete(f"{self._holder}.{serial}")
            except Denied:
                self._write(f"{self._holder}.{_ENDED}")

    def _write(self, name: str) -> None:
        put(self._bucket, f"{self._folder}/{name}", self._place, b"", replaces=True)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError), translated(self._place):
            obstore.delete(self._bucket.small, f"{self._folder}/{name}")


@contextmanager
def leased(bucket: Bucket, folder: str, place: str, cause: str, hint: str) -> Iterator[Lease]:
    """Two contenders that start together can both give way, so each tries again after a random pause."""
    for attempt in range(_ATTEMPTS):
        time.sleep(random.uniform(0, attempt * _LONGEST_PAUSE_SECONDS))
        lease, done = Lease(bucket, folder, place), threading.Event()
        keeper = threading.Thread(target=lease.keep_until, args=(done,), daemon=True)
        keeper.start()
        try:
            if lease.take():
                yield lease
                return
        finally:
            done.set()
            keeper.join()
            lease.end()
    waiting = f"If its machine has crashed, the lock ends within {_LIFE.seconds // 60} minutes."
    raise Refused(cause, path=place, hint=f"{hint} {waiting}")


def _clocks() -> tuple[float, float]:
    return time.monotonic(), time.time()


def _machine() -> str:
    """Names the set of processes whose IDs we can look up. Without Linux's marks, no other run shares it."""
    try:
        marks = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        marks = os.urandom(16).hex()
    return hashlib.sha256(os.fsencode(socket.gethostname() + marks)).hexdigest()[:16]


def _has_died(machine: str, pid: int) -> bool:
    if machine != _machine():
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
