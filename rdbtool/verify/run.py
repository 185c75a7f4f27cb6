"""One run of `verify` checks the structure, then the gates, and then starts a server if asked to."""

from typing import TYPE_CHECKING, NamedTuple

from rdbkit.errors import Finding
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.verification import check_structure
from rdbtool.common.units import now_ms
from rdbtool.sources.base import Source
from rdbtool.sources.identify import open_dataset
from rdbtool.verify.gates import Gates, Verdict, check_gates, failed_gates

if TYPE_CHECKING:
    from rdbtool.data_directory.config import ServerConfig
    from rdbtool.verify.boot_check import Booted


class Verification(NamedTuple):
    source: str
    facts: Facts
    keys: int
    expired: int
    verdicts: list[Verdict]
    booted: "Booted | None"

    @property
    def problem(self) -> Finding | None:
        return failed_gates(self.verdicts, "the file", self.source)


def verify_source(
    source: Source, gates: Gates, config: "ServerConfig | None", boot: str | None
) -> Verification:
    """`boot` is the binary of a server that must start from the data. Damage is raised."""
    booted = None
    with open_dataset(source, rereadable=boot is not None) as reader:
        keys, facts = check_structure(reader, checker := Checker(now_ms=now_ms())), reader.facts
        verdicts = check_gates(gates, facts, keys, checker.expired_count, now_ms())
        problems = (source.problem_at_start(), config and config.too_few_databases(facts.highest_db))
        verdicts += (Verdict("config", False, each) for each in problems if each)
        if boot is not None:
            from rdbtool.verify.boot_check import boot_from

            booted = boot_from(reader, boot, config)
            verdicts.append(Verdict("boot", booted.is_ok, str(booted)))
    return Verification(reader.source.name, facts, keys, checker.expired_count, verdicts, booted)
