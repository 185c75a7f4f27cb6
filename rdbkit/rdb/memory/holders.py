"""Chooses the server that a memory estimate is for."""

from typing import NamedTuple

from rdbkit.rdb.memory._weigher import Design
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target

_DESIGNS = {"valkey-9.0": Design.VALKEY_9_0, "valkey-9.1": Design.VALKEY_9_1, "valkey-9.2": Design.VALKEY_9_1}


class Holder(NamedTuple):
    target: Target
    is_loaded: bool  # If false, the estimate is for the server that wrote the file, as it was running then.

    @property
    def design(self) -> Design:
        release = self.target.release
        usual = Design.REDIS_6 if release < (7, 2) else Design.REDIS_7 if release < (8, 2) else Design.REDIS_8
        return _DESIGNS.get(self.target.name, usual)


def holder_of(reader: Reader, target: Target | None) -> Holder:
    facts = reader.opening_facts()
    is_ours = b"rdbkit-ver" in facts.aux or facts.rendering is not None
    return Holder(target or facts.own_target, target is not None or is_ours)
