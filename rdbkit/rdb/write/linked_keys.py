"""Keeps the key names inside module values right. A time series names itself and the ends of its rules.

A server that loads a name which does not fit drops the rule without an error.
"""

from collections.abc import Callable

from rdbkit.errors import Unsupported
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.rdb.grammar._pack import pack_strings
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.modules.registry import decoders, read_parts
from rdbkit.rdb.read._packed import Packed
from rdbkit.text import quoted


def _names_keys(packed: Packed) -> bool:
    decoder = decoders().get(packed.module_id()[0])
    return decoder is not None and decoder.names_keys


def _names_in(packed: Packed) -> list[tuple[int, int, bytes]]:
    fields = packed.module_reader(keeps_bulk=False)
    return [] if read_parts(fields) is None else fields.key_names


def keys_named_in(packed: Packed) -> list[bytes]:
    """Returns the other keys that a module's value names."""
    return [name for *_, name in _names_in(packed)[1:]] if _names_keys(packed) else []


def with_keys_renamed(packed: Packed, rename: Callable[[bytes], bytes], *, is_renamed: bool) -> Packed:
    """`is_renamed` says that the value's own key has a new name."""
    if not _names_keys(packed):
        return packed
    if not (names := _names_in(packed)) and is_renamed:
        module, version = packed.module_id()
        raise Unsupported(
            f"this {module} value of version {version} is too new for the key names inside it to be changed",
            hint="Rename it on a server, or upgrade rdbkit.",
        )
    return _spliced(packed, [(start, end, new) for start, end, old in names if (new := rename(old)) != old])


def _spliced(packed: Packed, names: list[tuple[int, int, bytes]]) -> Packed:
    if not names:
        return packed
    chunks, head, spool, done = iter(chunks_of(packed.body)), b"", Spool(), 0
    while len(head) < names[-1][1]:
        head += next(chunks)
    for start, end, name in names:
        spool.write(head[done:start] + b"\x05" + pack_strings([name]))
        done = end
    spool.write(head[done:])
    for chunk in chunks:
        spool.write(chunk)
    return Packed(packed.encoding, spool.finish())


class Links:
    """Collects the links between the keys that are written, to find those that a server would drop."""

    def __init__(self) -> None:
        # Each database and key maps to its module, the keys that it names, and whether it had another name.
        self._keys: dict[tuple[int, bytes], tuple[str, set[bytes], bool]] = {}

    def fitted(self, db: int, key: bytes, packed: Packed) -> Packed:
        """Returns the value with `key` as its own name."""
        if not (_names_keys(packed) and (names := _names_in(packed))):
            return packed
        (start, end, own), *others = names
        if others:
            self._keys[db, key] = packed.module_id()[0], {name for *_, name in others}, own != key
        return packed if own == key else _spliced(packed, [(start, end, key)])

    def settle(self, ledger: Ledger, output_of: Callable[[bytes], object]) -> None:
        """A link to a key that was left out is no loss, since leaving it out was asked for."""
        dangling = []
        for (db, key), (module, others, was_renamed) in self._keys.items():
            unanswered = {each for each in others if key not in self._keys.get((db, each), ("", ()))[1]}
            is_parted = any(output_of(each) not in (None, output_of(key)) for each in others - unanswered)
            if output_of(key) is not None and (is_parted or (unanswered and was_renamed)):
                ledger.lose("series_rules", key, module)
            elif unanswered:
                dangling.append(key)
        if dangling:
            ledger.note(
                f"A server will drop rules of {len(dangling):,} time series, such as "
                f"{quoted(dangling[0])}, since the series at the other end is not in the output."
            )
