"""Checks the types in the JSON files of our own formats, with msgspec as the oracle."""

import dataclasses

import msgspec
import pytest

from rdbkit.aof.archive.index import Segment
from rdbkit.io.metadata_files import typed
from rdbtool.sources.backup_catalog import Backup

ODD = [
    None,
    True,
    0,
    2**70,
    1.0,
    "1",
    [],
    ["a"],
    [1],
    [[1, 2]],
    {},
    {"a": [1, 2]},
    {"a": [1]},
    {"a": [1, "2"]},
]


@dataclasses.dataclass
class Nested:
    backups: list[Backup]
    segment: Segment | None = None


def outcome(convert, document):
    try:
        return repr(convert(document, Nested))
    except (TypeError, ValueError):
        return None


@pytest.mark.parametrize("name", [each.name for each in dataclasses.fields(Backup)])
def test_a_field_is_taken_only_with_its_own_type(name):
    sound = msgspec.json.decode(msgspec.json.encode(Backup.planned("nightly", 1))) | {"unknown": 1}
    lacking = {each: sound[each] for each in sound if each != name}
    assert outcome(typed, {"backups": [sound]}) == repr(Nested([Backup.planned("nightly", 1)]))
    documents = [{"backups": [each]} for each in (lacking, *ODD, *(sound | {name: odd} for odd in ODD))]
    for document in [*documents, *({"backups": [], "segment": odd} for odd in ODD)]:
        assert outcome(typed, document) == outcome(msgspec.convert, document), document
