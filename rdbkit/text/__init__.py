"""Converts bytes to text: reversibly for JSON, CSV and flags, and safely for a terminal."""

import binascii

from rdbkit.text._escapes import escape_bytes, escape_text

BASE64_MARK = "base64:"


def to_text(data: bytes) -> str:
    """Returns valid UTF-8 as it is. Other data, or text that begins with "base64:", becomes Base64."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return to_base64(data)
    return to_base64(data) if text.startswith(BASE64_MARK) else text


def to_base64(data: bytes) -> str:
    return BASE64_MARK + binascii.b2a_base64(data, newline=False).decode()


def from_text(text: str) -> bytes:
    """Undoes `to_text`. Raises ValueError for invalid Base64."""
    if text.startswith(BASE64_MARK):
        return binascii.a2b_base64(text[len(BASE64_MARK) :], strict_mode=True)
    return text.encode(errors="surrogateescape")


def printable(data: bytes | str) -> str:
    """Replaces control, invisible and undecodable characters by backslash escapes, for display."""
    if isinstance(data, bytes):
        return escape_bytes(data, False)
    return data if data.isprintable() else escape_text(str(data))


def quoted(data: bytes, limit: int = 100) -> str:
    """Formats a name or value for a message: in double quotes, escaped, and cut to about `limit` bytes."""
    shown = escape_bytes(data[:limit], True)
    return f'"{shown}"' if len(data) <= limit else f'"{shown}"...'


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
