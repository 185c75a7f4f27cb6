"""Writes and reads the age format. No message repeats a key, since it may be a private one."""

import io
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from rdbkit.errors import BadArgument, Damaged, Denied, Truncated
from rdbkit.io.inputs import Chunks
from rdbkit.io.relays import CHUNK_BYTES, Write, buffered, pulled_through, pushing_to

Identity: TypeAlias = Any  # This is a private key, as one of pyrage's classes.

ENDING = ".age"

_MAGICS = (b"age-encryption.org/v1\n", b"-----BEGIN AGE ENCRYPTED FILE-----")
_SECRET_PREFIX = "AGE-SECRET-KEY-"
_LONGEST_KEY_FILE = 1 << 20


class WrongKey(Denied):
    hint = "A backup's JSON file lists the public keys that it was encrypted to."


def is_encrypted(head: bytes) -> bool:
    return head.startswith(_MAGICS)


def new_key_pair() -> tuple[str, Identity]:
    import pyrage

    identity = pyrage.x25519.Identity.generate()
    return str(identity.to_public()), identity


def recipients_of(given: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for text in given or () for each in recipients_in(text)))


def recipients_in(given: str) -> list[str]:
    """Takes a public key, or the name of a file with one on each line. Returns each in its usual spelling."""
    import pyrage

    if not (text := given.strip()):
        raise BadArgument("the recipient is empty, as from a variable that is not set")
    is_key = text.lower().startswith(("age1", "ssh-")) and "/" not in text.partition(" ")[0]
    path = None if (is_key and not Path(text[:255]).is_file()) or _is_private(text) else given
    found = []
    for number, line in _lines_of(text if path is None else _key_file(path)):
        place: dict[str, Any] = {"path": path, "line": number if path else None}
        if _is_private(line):
            hint = "`age-keygen -y FILE` prints the public key. Keep the private one off this machine."
            raise BadArgument("a private key stands where a public one belongs", hint=hint, **place)
        found.append(" ".join(line.split()[:2]) if line.startswith("ssh-") else line.lower())
        try:
            _recipient(found[-1])
        except pyrage.RecipientError:
            cause = "the recipient is not a public key of age (X25519) or of SSH (Ed25519 or RSA)"
            raise BadArgument(cause, **place) from None
    if not found:
        raise BadArgument("the file has no public key", path=path)
    return found


def identities_in(path: str) -> list[Identity]:
    """Reads a file that age-keygen or ssh-keygen wrote."""
    import pyrage

    if _is_private(path):
        raise BadArgument("a private key stands where the name of its file belongs")
    text = _key_file(path)
    lines = [line for _, line in _lines_of(text)]
    try:
        if "PRIVATE KEY-----" in text:
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        if lines:
            return [pyrage.x25519.Identity.from_str(line.upper()) for line in lines]
    except pyrage.IdentityError:
        pass
    hint = "If it has a passphrase, pass it unlocked through a pipe, as in <(age -d key.age)."
    raise BadArgument("the file is not a private key of age (X25519) or of SSH", path=path, hint=hint)


def _is_private(text: str) -> bool:
    return _SECRET_PREFIX in text.upper() or "PRIVATE KEY-----" in text


def _key_file(path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        if len(text := file.read(_LONGEST_KEY_FILE + 1)) > _LONGEST_KEY_FILE:
            raise BadArgument("the file is too large to be a file of keys", path=path)
    return text


def _lines_of(text: str) -> Iterator[tuple[int, str]]:
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    return ((number, line) for number, line in numbered if line and not line.startswith("#"))


def _recipient(text: str) -> Any:
    import pyrage

    return (pyrage.ssh if text.startswith("ssh-") else pyrage.x25519).Recipient.from_str(text)


def encrypted_bytes(data: bytes, recipients: Sequence[str]) -> bytes:
    import pyrage

    return bytes(pyrage.encrypt(data, [*map(_recipient, recipients)]))


def decrypted_bytes(data: bytes, identities: Sequence[Identity], name: str) -> bytes:
    return b"".join(decrypted(io.BytesIO(data).read, identities, name))


class _Callbacks:
    """Is the file that pyrage reads and writes. It keeps our exceptions, which pyrage turns into text."""

    def __init__(self, read: Callable[[int], bytes], write: Write) -> None:
        self._read, self._write = read, write
        self.failure: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            return self._read(size)
        except BaseException as error:
            self.failure = error
            raise

    def write(self, data: bytes) -> int:
        try:
            self._write(data)
        except BaseException as error:
            self.failure = error
            raise
        return len(data)

    def flush(self) -> None:
        pass


@contextmanager
def encrypting(write: Write, recipients: Sequence[str]) -> Iterator[Write]:
    import pyrage

    def encrypt(chunks: Iterator[bytes]) -> None:
        file = _Callbacks(io.BufferedReader(Chunks(chunks), CHUNK_BYTES).read, write)
        try:
            pyrage.encrypt_io(file, file, [*map(_recipient, recipients)])
        finally:
            if file.failure is not None:
                raise file.failure from None

    with pushing_to(encrypt) as send:
        yield send


def decrypted(
    read: Callable[[int], bytes], identities: Sequence[Identity], name: str
) -> Generator[bytes, None, None]:
    """Yields only bytes that are authentic. The caller must close the generator."""
    import pyrage

    if not identities:
        raise BadArgument("the file is encrypted", path=name, remedy="identity")

    def decrypt(chunks: Iterator[bytes], write: Write) -> None:
        with buffered(write) as stream:
            file = _Callbacks(io.BufferedReader(Chunks(chunks), CHUNK_BYTES).read, stream.write)
            try:
                pyrage.decrypt_io(file, file, list(identities))
            except Exception as error:
                stream.flush()
                raise file.failure or _explained(str(error), name) from None

    return pulled_through(read, decrypt)


def _explained(problem: str, name: str) -> Exception:
    if "No matching keys" in problem:
        return WrongKey("none of the given private keys opens the file", path=name)
    if "truncated" in problem:
        return Truncated("the encrypted file is cut short", path=name)
    return Damaged(f"the encrypted data is damaged or cut short: {problem}", path=name)
