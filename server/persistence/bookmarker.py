"""Keeps a bookmark at the end of a replica's AOF."""

from collections.abc import Callable
from contextlib import suppress

from rdbkit.aof.manifest import Manifest
from server.persistence.bookmarks import Bookmark, fingerprint
from server.persistence.directory import LogDirectory

# Pings and messages advance the stream without a write to the AOF, and a primary's backlog is limited.
_MOST_UNMARKED_BYTES = 8 << 10


class Bookmarker:
    """`locate` returns the position of the AOF's data in the primary's stream, if that is known."""

    def __init__(self, directory: LogDirectory, locate: Callable[[], Bookmark | None]) -> None:
        self._directory, self._locate = directory, locate
        self._last: Bookmark | None = None
        self._manifest: Manifest | None = None  # This is the manifest as of the last bookmark.
        self._earlier_parts = 0

    @property
    def is_behind(self) -> bool:
        if (bookmark := self._locate()) is None:
            return False
        return (
            self._last is None
            or self._manifest is not self._directory.manifest
            or bookmark.position.replication_id != self._last.position.replication_id
            or bookmark.position.offset - self._last.position.offset > _MOST_UNMARKED_BYTES
        )

    def annotation(self, place: int) -> bytes:
        """Returns the bookmark for that offset in the last file, or no bytes if there is nothing to mark."""
        self._last, manifest = self._locate(), self._directory.manifest
        if self._last is None:
            return b""
        if manifest is not self._manifest:
            self._manifest = manifest
            with suppress(OSError):  # The bookmark is then invalid, which costs a full sync.
                self._earlier_parts = fingerprint(
                    self._directory.path / each.name for each in manifest.parts[:-1]
                )
        return self._last.annotation(self._earlier_parts, place)
