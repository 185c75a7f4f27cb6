"""One run of `verify` checks the structure, then the gates, and then starts a server if asked to."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from rdbkit.errors import Finding
from rdbkit.io.inputs import OnProgress
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.compatibility import cautions
from rdbkit.rdb.read.verification import check_structure
from rdbtool.common.endpoints import Options
from rdbtool.common.units import now_ms
from rdbtool.sources.identify import identified, open_dataset
from rdbtool.verify.gates import Gates, Verdict, check_gates, failed_gates

if TYPE_CHECKING:
    from rdbtool.verify.boot_check import Booted


@dataclass(frozen=True)
class Verification:
    """The fields, apart from `format`, are those of the JSON result."""

    source: str
    keys: int
    expired: int
    rdb_version: int
    checksum: Literal["ok", "absent"]
    created_at_ms: int | None
    gates: list[Verdict]
    boot: "Booted | None"
    warnings: list[str]
    format: str  # This is "rdb", or the format that the source was rendered from.

    @property
    def problem(self) -> Finding | None:
        return failed_gates(self.gates, "the file", self.source)


def verify_named(
    name: str, options: Options, gates: Gates, boot: str | None, on_progress: OnProgress | None
) -> Verification:
    """`boot` is the binary of a server that must start from the data. Damage is raised."""
    booted, config = None, options.take("--config") if boot or gates.target else None
    with (
        identified([name], options, on_progress) as (source,),
        open_dataset(source, rereadable=boot is not None) as reader,
    ):
        keys, facts = check_structure(reader, checker := Checker(now_ms=now_ms())), reader.facts
        verdicts = check_gates(gates, facts, keys, checker.expired_count, now_ms())
        problems = (source.problem_at_start(), config and config.too_few_databases(facts.highest_db))
        verdicts += (Verdict("config", False, each) for each in problems if each)
        if boot is not None:
            from rdbtool.verify.boot_check import boot_from

            booted = boot_from(reader, boot, config)
            verdicts.append(Verdict("boot", booted.is_ok, str(booted)))
    return Verification(
        source=reader.source.name,
        keys=keys,
        expired=checker.expired_count,
        rdb_version=facts.version,
        checksum="ok" if facts.has_checksum else "absent",
        created_at_ms=facts.created_at_ms,
        gates=verdicts,
        boot=booted,
        warnings=cautions(facts),
        format=facts.rendering.format if facts.rendering else "rdb",
    )
