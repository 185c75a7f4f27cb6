"""Opens whichever kind of AOF a path names: a single file, a manifest or an archive."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rdbkit.aof.locate import (
    archive_at,
    is_manifest,
    manifest_naming,
    missing_part,
    one_part_only,
    part_paths,
)
from rdbkit.aof.log import Log, open_parts, single_file
from rdbkit.aof.manifest import read_manifest
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Refused
from rdbkit.io.inputs import OnProgress, open_input
from rdbkit.io.stores import LocalStore

_ATTEMPTS = 1000


@contextmanager
def open_log(
    path: Path, vocabulary: Vocabulary | None = None, on_progress: OnProgress | None = None
) -> Iterator[Log]:
    vocabulary = vocabulary or Vocabulary()
    if directory := archive_at(path):
        from rdbkit.aof.archive.reading import open_archive  # Most runs need not wait for this import.

        with open_archive(LocalStore(directory), vocabulary, on_progress) as archive:
            yield archive
    elif is_manifest(path):
        with _parts_named_by(path, vocabulary, on_progress) as log:
            yield log
    elif (manifest := manifest_naming(path)) is not None:
        raise one_part_only(path, manifest)
    else:
        with open_input(path, on_progress=on_progress) as source, single_file(source, vocabulary) as log:
            yield log


@contextmanager
def _parts_named_by(path: Path, vocabulary: Vocabulary, on_progress: OnProgress | None) -> Iterator[Log]:
    """A rewrite can delete a part before we open it. The manifest has changed then, so we read it again."""
    for _ in range(_ATTEMPTS):
        manifest = read_manifest(path)
        with ExitStack() as stack:
            try:
                parts = stack.enter_context(open_parts(part_paths(path, manifest), vocabulary, on_progress))
            except FileNotFoundError as error:
                if read_manifest(path).parts != manifest.parts:
                    continue
                hint = "Redis refuses to start. Put the file back, or look for a copy of it."
                raise missing_part(path, Path(error.filename), hint) from None
            yield Log(parts, str(path), manifest, path)
            return
    raise Refused("the AOF is being rewritten faster than its files can be opened", path=str(path))
