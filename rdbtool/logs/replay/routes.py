"""Decides where each kind of command goes, and notes what the commands on their way show."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from rdbkit.aof._scan import Scanner, Verb
from rdbkit.aof.log import Place
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.errors import Damaged, Unsupported
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol import reach
from rdbkit.protocol.reach import KeyName
from rdbkit.protocol.signatures import Signature
from rdbkit.rdb.dialects import MODULE
from rdbkit.rdb.payload import payload_value
from rdbkit.rdb.write.linked_keys import keys_named_in
from rdbtool.logs.replay._router import Route, Way
from rdbtool.logs.stretch import Stretch
from server.dataset import is_beyond_us

_FRAMING = ("select", "multi", "exec", "discard")
_SEPARABLE = (*reach.DELETIONS, "mset")
_RENAMES = ("rename", "renamenx")
_RESTORES = ("restore", "restore-asking")
_INCREMENTS = ("ts.incrby", "ts.decrby")
_SORTS = ("sort", "sort_ro")
_UNDATED_INCREMENT = (
    "an increment without a timestamp is logged without one, so its sample got the time of the replay"
)
_UNLOGGED_UPDATE = "a VADD that updates an element is not logged, so the element can have an older vector"
_RANDOM_DECAY = "a top-k sketch decays by chance, so its counts can differ from the server's"
_DOUBTS = {
    **dict.fromkeys(_INCREMENTS, _UNDATED_INCREMENT),
    "vadd": _UNLOGGED_UPDATE,
    **dict.fromkeys(("topk.add", "topk.incrby"), _RANDOM_DECAY),
}


class Routes:
    """The router calls `route_of` once for each verb of each part, and `refuse` for what cannot be run."""

    def __init__(self, stretch: Stretch, parts: range, selection: KeyFilter) -> None:
        self._stretch, self._parts, self._selection = stretch, parts, selection
        self._routes: dict[bytes, tuple[Verb, Route]] = {}
        self.part = 0  # The router is reading this part.
        self.verbs = [*stretch.log.verbs_before(stretch.stop, parts)]
        self.names = {verb.signature.name for verb in self.verbs if verb.signature and not verb.is_skipped}
        self.sweeps: list[tuple[int, str, reach.Sweep]] = []  # Each has its part, and its command's name.
        self.last_flush: tuple[str, Place] | None = None
        self.uncertain: dict[KeyName, str] = {}
        self._fed: dict[KeyName, set[bytes]] = {}  # A series' rules pass its doubt on to these.
        self.lacks_definitions = False

    @property
    def foreign_verbs(self) -> list[Verb]:
        return [verb for verb in self.verbs if not verb.is_skipped and is_beyond_us(verb.signature)]

    @property
    def has_scripts(self) -> bool:
        return not self.names.isdisjoint(reach.SCRIPTS)

    @property
    def crosses_databases(self) -> bool:
        return not self.names.isdisjoint({*reach.TRANSFERS, "swapdb"})

    @property
    def may_meet_rules(self) -> bool:
        """This is True if a command can act on the rules of a time series."""
        return any(name.startswith("ts.") or name in _RENAMES for name in self.names)

    @property
    def has_links(self) -> bool:
        """This is True if any command can list several names that depend on each other."""
        return (self.may_meet_rules and not self.names.isdisjoint(_RESTORES)) or any(
            (way := self.route_of(verb).way) is Way.BY_EVERY_WORD
            or (way is Way.BY_KEYS and verb.signature is not None and not _has_one_key(verb.signature))
            for verb in self.verbs
        )

    @property
    def skipped(self) -> Counter[bytes]:
        routes = self._routes.items()
        return Counter(
            {name: route.count for name, (verb, route) in routes if verb.is_skipped and route.count}
        )

    def patterns(self) -> set[tuple[bytes, bytes]]:
        """Returns the prefixes and suffixes of the keys that a SORT can read without naming them."""
        found = set[tuple[bytes, bytes]]()
        for index in self._parts if not self.names.isdisjoint(_SORTS) else ():
            for argv in (scanner := self._stretch.log.commands(index)):
                if scanner.verb.signature and scanner.verb.signature.name in _SORTS:
                    found.update(reach.sort_patterns(argv))
        return found

    def note_rules(self, db: int, key: bytes, others: Sequence[bytes]) -> None:
        if not self.names.isdisjoint(_INCREMENTS):
            self._fed.setdefault((db, key), set()).update(others)

    def route_of(self, verb: Verb) -> Route:
        if verb.name not in self._routes:
            self._routes[verb.name] = verb, self._route(verb)
        return self._routes[verb.name][1]

    def refuse(self, scanner: Scanner) -> None:
        """Under a filter, the keys are still of use without Search's definitions."""
        verb = scanner.verb
        name = verb.signature.name if verb.signature else None
        if self._selection and name in reach.DEFINITIONS:
            self.lacks_definitions = True
            return
        cause = "is unknown" if name is None else "is not one that rdbkit can run"
        error = UnknownCommand(verb.name, "is for a time series with rules" if name in _RENAMES else cause)
        error.path, error.offset = self._stretch.log.parts[self.part].source.name, scanner.start
        error.remedy = "real_server" if name else "unknown_or_real_server"
        raise error

    def _route(self, verb: Verb) -> Route:
        if (signature := verb.signature) is None:
            # A name without a dot can be a renamed command, which may reach any key.
            way = (
                Way.BY_KEYS if verb.is_skipped else Way.BY_EVERY_WORD if b"." in verb.name else Way.TO_COMMON
            )
            return Route(way, is_foreign=not verb.is_skipped)
        name = signature.name
        if name in _FRAMING:
            return Route(Way.NOWHERE)
        if name in reach.SWEEPS:
            return Route(Way.EVERYWHERE, watch=None if verb.is_skipped else self._note_sweep)
        if verb.is_skipped:
            return Route(Way.BY_KEYS)
        return Route(
            Way.BY_EACH_KEY if name in _SEPARABLE else Way.BY_KEYS,
            is_foreign=is_beyond_us(signature),
            ties=name == "ts.createrule",
            renames=name in _RENAMES,
            sorts=name in _SORTS,
            watch=self._watch_for(name),
            ties_in=self._ties_in_payload if name in _RESTORES and self.may_meet_rules else None,
        )

    def _ties_in_payload(self, scanner: Scanner) -> list[bytes]:
        """A rewrite without a preamble logs each time series, with its rules, as a RESTORE."""
        argv = scanner.argv()
        with suppress(Damaged, Unsupported):  # Running the command reports these.
            is_of_module = len(argv) > 3 and argv[3][:1] == bytes([MODULE.code])
            if is_of_module and (others := keys_named_in(payload_value(argv[3], is_from_server=True))):
                self.note_rules(scanner.db, argv[1], others)
                return [argv[1], *others]
        return []

    def _watch_for(self, name: str) -> Callable[[Scanner], None] | None:
        if name in (*_RENAMES, *reach.TRANSFERS) and not self.names.isdisjoint(_DOUBTS):
            return self._pass_doubt_on
        if name == "ts.createrule":
            return self._note_new_rule
        return self._doubter(_DOUBTS[name]) if name in _DOUBTS else None

    def _note_new_rule(self, scanner: Scanner) -> None:
        if keys := scanner.written_keys():
            self.note_rules(scanner.db, keys[0], keys[1:])

    def _pass_doubt_on(self, scanner: Scanner) -> None:
        assert scanner.verb.signature is not None
        written, read = reach.written_and_read(scanner.verb.signature, scanner.argv(), scanner.db)
        if written and (reason := self.uncertain.get(source := (read or written)[0])):
            if scanner.verb.signature.name == "rename":  # The other commands can leave their source.
                del self.uncertain[source]
            self.uncertain[written[-1]] = reason

    def _note_sweep(self, scanner: Scanner) -> None:
        assert scanner.verb.signature is not None
        name = scanner.verb.signature.name
        self.sweeps.append((self.part, name, sweep := reach.sweep_of(name, scanner.argv(), scanner.db)))
        if name == "swapdb":
            self.uncertain = {(sweep.swapped(db), key): why for (db, key), why in self.uncertain.items()}
        if name in reach.FLUSHES:
            self.last_flush = name.upper(), Place(self.part, scanner.start)

    def _doubter(self, reason: str) -> Callable[[Scanner], None]:
        def note(scanner: Scanner) -> None:
            if reason is not _UNDATED_INCREMENT or not any(_timestamps_in(scanner.argv())):
                for key in scanner.written_keys():
                    fed = sorted(self._fed.get((scanner.db, key), ()))
                    self.uncertain.update(((scanner.db, each), reason) for each in (key, *fed))

        return note


def _has_one_key(signature: Signature) -> bool:
    return signature.key_rule is None and signature.key_range[0] == signature.key_range[1]


def _timestamps_in(argv: list[bytes]) -> Iterator[bool]:
    return (word.lower() == b"timestamp" and value != b"*" for word, value in pairwise(argv[3:]))
