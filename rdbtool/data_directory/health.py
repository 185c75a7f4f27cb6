"""Checks whether a server would load the whole AOF."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rdbkit.aof._scan import Scanner
from rdbkit.aof.flaws import Flaw, LogDamage, wrong_arity
from rdbkit.aof.locate import is_emptied_base
from rdbkit.aof.log import Log, Place
from rdbkit.aof.manifest import fatal_to_redis
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.errors import Damaged, Error
from rdbkit.rdb.read.compatibility import DEFAULT_DATABASES, cautions
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping, check_structure
from rdbkit.text import counted, printable
from rdbtool.logs.targets import module_commands


@dataclass
class Health:
    commands: int = 0
    base_keys: int = 0
    base_faults: list[str] = field(default_factory=list)
    is_base_unread: bool = False  # The base is too new to be read, so only its checksum was checked.
    seals: int = 0
    unsealed_bytes: int = 0
    problem: Error | None = None  # This is the first problem found.
    server_would: str = "Redis loads it."
    sound_until: Place | None = None
    unknown: list[bytes] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_log(log: Log, *, accepts_unknown: bool = False) -> Health:
    """`accepts_unknown` also passes unknown commands, and any base that the AOF's own server loads."""
    health = Health()
    if not log.is_loadable:
        health.server_would = "No server loads an archive; `aoftool replay` makes a dump of it."
    for problem, place in _problems(log, health, is_for_keeping=accepts_unknown):
        if not (accepts_unknown and isinstance(problem, UnknownCommand)):
            health.problem, health.sound_until = problem, place
            if log.is_loadable:
                health.server_would = _outcome_of(problem)
            return health
    highest_db = max((part.survey.totals.highest_db for part in log.parts), default=0)
    if highest_db >= DEFAULT_DATABASES:
        needed = f"The server needs `databases {highest_db + 1}` or more"
        health.notes.append(f"{needed}; with fewer, Redis puts those keys in another database.")
    if groups := module_commands(log):
        health.notes.append(f"The server needs the modules for these commands: {', '.join(sorted(groups))}.")
    if gaps := log.gaps:
        health.notes.append(f"The archive has {counted(len(gaps), 'gap')}, which `aoftool inspect` shows.")
    surveys = (part.survey for part in log.parts)
    health.unsealed_bytes = sum(each.end - each.start - each.totals.vouched for each in surveys)
    if unsealed := health.unsealed_bytes:
        health.notes.append(
            f"No seal covers {counted(unsealed, 'byte')} of commands, where a changed value goes unnoticed. "
            "Seals are checksums, which Redis and Valkey do not write."
        )
    return health


def _problems(log: Log, health: Health, *, is_for_keeping: bool) -> Iterator[tuple[Error, Place | None]]:
    """Yields problems in the order that a server would meet them, each with how far a replay can go."""
    if log.manifest_path is not None and (cause := fatal_to_redis(log.manifest_path.read_bytes())):
        yield Damaged(cause, path=str(log.manifest_path), hint="Correct that in an editor."), None
    for index, part in enumerate(log.parts):
        if is_emptied_base(part.name, part.size):
            yield LogDamage(Flaw.EMPTY_BASE, "the snapshot is empty", path=part.source.name, offset=0), None
        if part.has_preamble and not part.is_snapshot_verified:
            try:
                keys = _check_base(reader := part.preamble(), health, is_for_keeping=is_for_keeping)
            except Damaged as error:
                yield error, None
                return
            health.base_keys = keys if part.replaces_all else health.base_keys + keys
            health.notes += (each for each in cautions(reader.facts) if each not in health.notes)
        try:
            totals = part.survey.totals
        except Damaged as error:
            yield error, None
            return
        health.commands, health.seals = health.commands + totals.commands, health.seals + totals.seals
        found = list(_bad_commands(log, index, health))
        if damage := log.damage_in(index):
            found = [each for each in found if (each.offset or 0) < part.survey.end]
        for problem in sorted(found, key=lambda each: each.offset or 0):
            yield problem, Place(index, problem.offset or 0)
        if damage:
            if damage.flaw.is_left_by_a_crash and index + 1 < len(log.parts):
                damage.hint = "Redis cuts it off, and then refuses to start, since another part follows."
            yield damage, Place(index, part.survey.end)


def _check_base(reader: Reader, health: Health, *, is_for_keeping: bool) -> int:
    if not is_for_keeping:
        return check_structure(reader)
    keys, faults = check_for_keeping(reader)
    health.base_faults += faults
    health.is_base_unread |= keys is None
    return keys or 0


def malformed_commands(log: Log, index: int, totals: Scanner) -> Iterator[LogDamage]:
    """Yields the first wrong number of arguments and the first broken transaction that `totals` has read."""
    part = log.parts[index]
    if totals.misfit:
        yield wrong_arity(totals.misfit[1].name, part.source.name, totals.misfit[0])
    if stray := log.misplaced_multi_or_exec(index, totals):
        offset, verb = stray
        where = "is inside another transaction" if b"MULTI" in verb.names() else "has no MULTI"
        cause = f"the {printable(verb.name)} {where}"
        yield LogDamage(Flaw.STRAY, cause, path=part.source.name, offset=offset)


def _bad_commands(log: Log, index: int, health: Health) -> Iterator[Error]:
    totals, path = log.parts[index].survey.totals, log.parts[index].source.name
    yield from malformed_commands(log, index, totals)
    for verb in totals.verbs.values():
        if verb.count and verb.signature is None and not verb.is_skipped:
            health.unknown.append(verb.name)
            error = UnknownCommand(verb.name, "is unknown")
            error.path, error.offset = path, verb.first_at
            yield error


def _outcome_of(problem: Error) -> str:
    if isinstance(problem, UnknownCommand):
        return "Redis refuses to start, unless a module or rename-command gives it that command."
    return str(problem.hint) if isinstance(problem, LogDamage) else "Redis refuses to start."
