"""Writes and reads lists of key names, which have one name on each line."""

import codecs
import io
from collections.abc import Iterator

from rdbkit.errors import BadArgument
from rdbkit.text import BASE64_MARK, from_text, to_base64, to_text


def key_line(key: bytes) -> str:
    """A name is written as Base64 if a line could not hold it, or a terminal would not show it."""
    text = to_text(key)
    return text if text and text.isprintable() and text == text.strip() else to_base64(key)


def listed_keys(content: bytes, path: str) -> Iterator[bytes]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # Windows PowerShell writes this.
        content = content.decode("utf-16", errors="replace").encode()
    if b"\0" in content:
        raise BadArgument("this is binary data, and not a list of key names", path=path)
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8", "surrogateescape"), 1):
        name = line.removeprefix("\ufeff").removesuffix("\n")  # Joined files have a mark on later lines.
        if not (bare := name.strip(" \t")):
            continue
        if bare != name:
            hint = f"Remove it. If it belongs to the name, write the name as {BASE64_MARK} and its Base64."
            raise BadArgument("a key name begins or ends with a space", path=path, line=number, hint=hint)
        try:
            yield from_text(name)
        except ValueError:
            cause = f"a key name begins with {BASE64_MARK} but the rest is not Base64"
            raise BadArgument(cause, path=path, line=number) from None
