"""Splits a redis.conf into lines of words, and follows its includes."""

import codecs
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rdbkit.errors import BadArgument
from rdbkit.protocol.quoted_words import split_words

_MAX_INCLUDE_DEPTH = 16
_MAX_FILE_BYTES = 16 << 20


class Line(NamedTuple):
    words: list[str]
    path: str
    number: int | None = None


def directives_in(path: str, working_directory: str) -> Iterator[list[str]]:
    """Yields the directives of a file and of its includes, unchecked and with names in lower case.

    An include is yielded too, after its files, if it matched no file or depended on the working directory.
    """
    place, is_absolute = {"dir": working_directory}, False
    for line in with_includes(read_lines(path), place, with_markers=True):
        name, *values = line.words
        if (name := name.lower()) == "dir" and len(values) == 1:
            place["dir"] = os.path.join(place["dir"], values[0])
            is_absolute |= os.path.isabs(values[0])
        elif (
            name == "include"
            and _included(values[0], place["dir"])
            and (is_absolute or os.path.isabs(values[0]))
        ):
            continue
        yield [name, *values]


def with_includes(
    lines: Sequence[Line], settings: dict[str, str], depth: int = 0, *, with_markers: bool = False
) -> Iterator[Line]:
    """As in Redis, a relative name starts from the `dir` that the lines before it have set."""
    for line in lines:
        is_include = line.words[0].lower() == "include"
        if is_include and (len(line.words) != 2 or depth == _MAX_INCLUDE_DEPTH):
            cause = "the files include each other" if len(line.words) == 2 else "wrong number of arguments"
            raise BadArgument(f"include: {cause}", path=line.path, line=line.number)
        for path in _included(line.words[1], settings["dir"]) if is_include else ():
            yield from with_includes(read_lines(path), settings, depth + 1, with_markers=with_markers)
        if with_markers or not is_include:
            yield line


def _included(pattern: str, directory: str) -> list[str]:
    names = [pattern] if glob.escape(pattern) == pattern else sorted(glob.glob(pattern, root_dir=directory))
    return [str(Path(directory, name)) for name in names]


def read_lines(path: str) -> list[Line]:
    with Path(path).open("rb") as file:
        return parse_lines(file, path)


def parse_lines(file: BinaryIO, path: str) -> list[Line]:
    content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES or b"\0" in content:
        cause = f"this is not a redis.conf: it is binary, UTF-16, or over {_MAX_FILE_BYTES >> 20} MiB"
        raise BadArgument(cause, path=path)
    lines = []
    for number, text in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            words = [] if text.lstrip().startswith(b"#") else split_words(text)
        except ValueError as error:
            raise BadArgument(str(error), path=path, line=number) from None
        if words:
            lines.append(Line([os.fsdecode(word) for word in words], path, number))
    return lines
