"""Tells a command's name that damage has changed from a module's or a renamed one."""

from rdbkit.protocol.signatures import SIGNATURES

_LOGGED = [
    name.upper().replace("|", " ").encode()
    for name, signature in SIGNATURES.items()
    if "write" in signature.flags or name in ("select", "multi", "exec")
]


def is_misspelt(name: bytes, uses: int) -> bool:
    """Of an unknown name: it comes once, and is unprintable or one byte from a known one."""
    if uses > 1:
        return False
    if b"\\x20" in name or not (name.isascii() and name.decode().isprintable()):
        return True
    return any(len(known) == len(name) and sum(map(int.__ne__, known, name)) == 1 for known in _LOGGED)
