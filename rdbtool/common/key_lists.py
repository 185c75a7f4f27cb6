"""Writes and reads lists of key names, which have one name on each line."""

import codecs
import io
import re
from collections.abc import Iterator

from rdbkit.errors import BadArgument
from rdbkit.text import BASE64_MARK, from_text, to_base64, to_text

_AS_IN_A_TERMINAL = re.compile(r'(\d+\) )?".*"')  # This is how redis-cli shows a name there.


def key_line(key: bytes) -> str:
    """A name is Base64 if a line could not hold it, a terminal would not show it, or it looks quoted."""
    text = to_text(key)
    is_plain = text.isprintable() and text == text.strip() and not _AS_IN_A_TERMINAL.fullmatch(text)
    return text if text and is_plain else to_base64(key)


def listed_keys(content: bytes, path: str) -> Iterator[bytes]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # Windows PowerShell writes this.
        content = content.decode("utf-16", errors="replace").encode()
    if b"\0" in content:
        raise BadArgument("this is binary data, and not a list of key names", path=path)
    names = quoted_names = 0
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8", "surrogateescape"), 1):
        name = line.removeprefix("\ufeff").removesuffix("\n")  # Joined files have a mark on later lines.
        if not (bare := name.strip(" \t")):
            continue
        if bare != name:
            hint = f"Remove it. If it belongs to the name, write the name as {BASE64_MARK} and its Base64."
            raise BadArgument("a key name begins or ends with a space", path=path, line=number, hint=hint)
        names, quoted_names = names + 1, quoted_names + bool(_AS_IN_A_TERMINAL.fullmatch(name))
        try:
            yield from_text(name)
        except ValueError:
            cause = f"a key name begins with {BASE64_MARK} but the rest is not Base64"
            raise BadArgument(cause, path=path, line=number) from None
    if names and quoted_names == names:
        hint = (
            "Make the list through a pipe, where redis-cli adds no quotes. If the quotes belong to the "
            f"names, write those as {BASE64_MARK} and their Base64."
        )
        raise BadArgument("every key name is in quotes, as redis-cli shows them", path=path, hint=hint)
