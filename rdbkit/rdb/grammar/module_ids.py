"""Packs and unpacks module IDs, which hold a name of 6-bit characters and a version in one number."""

from functools import lru_cache

from rdbkit.values import KeyMetadata

_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"


@lru_cache
def split_module_id(module_id: int) -> tuple[str, int]:
    """The ID has nine characters, and then ten bits of version."""
    return _unpack_name(module_id >> 10, 9), module_id & 1023


def key_metadata(spec: int, data: bytes) -> KeyMetadata:
    """`spec` has four characters, five bits of version and three bits of flags."""
    return KeyMetadata(_unpack_name(spec >> 8, 4), spec >> 3 & 31, spec & 7, data)


def module_id(name: str, version: int) -> int:
    if not 0 <= version < 1024:
        raise ValueError(f"a module's version is from 0 to 1023, not {version}")
    return _pack_name(name, 9) << 10 | version


def metadata_spec(metadata: KeyMetadata) -> int:
    if not (0 <= metadata.version < 32 and 0 <= metadata.flags < 8):
        raise ValueError("key metadata has a version from 0 to 31 and flags from 0 to 7")
    return _pack_name(metadata.module, 4) << 8 | metadata.version << 3 | metadata.flags


def _unpack_name(bits: int, length: int) -> str:
    return "".join(_ALPHABET[bits >> shift & 63] for shift in range(6 * length - 6, -1, -6))


def _pack_name(name: str, length: int) -> int:
    if len(name) != length or not set(name) <= set(_ALPHABET):
        raise ValueError(f"the module name {name!r} is not {length} letters, digits, - or _")
    return sum(_ALPHABET.index(character) << 6 * place for place, character in enumerate(reversed(name)))
