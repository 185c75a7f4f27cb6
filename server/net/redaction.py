"""Takes the passwords out of a command before the slow log or a monitor shows it."""

from collections.abc import Sequence

_REDACTED = b"(redacted)"
# All that follows this many words is secret.
_PUBLIC_WORDS = {"auth": 1, "acl|setuser": 2, "acl|getuser": 2, "acl|deluser": 2}
_SECRET_SETTINGS = b"requirepass masterauth primaryauth masteruser tls-key-file-pass tls-client-key-file-pass"
# For each command, this gives the words that secrets follow, and how many secrets follow each.
_SECRETS = {
    "hello": {b"auth": 2},
    "migrate": {b"auth": 1, b"auth2": 2},
    "config|set": dict.fromkeys(_SECRET_SETTINGS.split(), 1),
}


def redacted(name: str, argv: Sequence[bytes]) -> Sequence[bytes]:
    if public := _PUBLIC_WORDS.get(name):
        return [*argv[:public], *[_REDACTED] * (len(argv) - public)]
    if (secrets := _SECRETS.get(name)) is None:
        return argv
    hidden = {at + 1 + step for at, word in enumerate(argv) for step in range(secrets.get(word.lower(), 0))}
    return [_REDACTED if at in hidden else word for at, word in enumerate(argv)]
