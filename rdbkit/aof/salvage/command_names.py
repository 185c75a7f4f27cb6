"""Tells a damaged command name from the name of a module command or a renamed command."""

from rdbkit.protocol.signatures import SIGNATURES

_LOGGED = [
    name.upper().replace("|", " ").encode()
    for name, signature in SIGNATURES.items()
    if "write" in signature.flags or name in ("select", "multi", "exec")
]


def is_misspelt(name: bytes, uses: int) -> bool:
    """An unknown name is misspelt if it occurs once, and is unprintable or one byte from a known name."""
    if uses > 1:
        return False
    if b"\\x20" in name or not (name.isascii() and name.decode().isprintable()):
        return True
    return any(len(known) == len(name) and sum(map(int.__ne__, known, name)) == 1 for known in _LOGGED)
