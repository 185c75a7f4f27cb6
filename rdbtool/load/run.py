"""Converts the whole source for the server or the cluster, looks for conflicts, and only then writes."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

from rdbkit.client.reconnecting import ReconnectingLink
from rdbkit.errors import BadArgument, Error, Unreachable
from rdbkit.io.inputs import Input, OnProgress, joint_progress
from rdbkit.rdb.losses import Loss
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.scratch import scratch_file
from rdbkit.text import counted
from rdbtool.cluster.topology import is_cluster_node
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.live.servers import ServerDestination
from rdbtool.load.cluster import Cluster
from rdbtool.load.delivery import Delivery, Name, Outcome, Rejection
from rdbtool.load.destination import Destination
from rdbtool.load.findings import InTheWay, problem_after
from rdbtool.load.memory_check import require_room


@dataclass(frozen=True)
class Receiver:
    """A receiver is one server, or the masters of a cluster."""

    name: str
    destinations: Sequence[Destination]
    cluster: Cluster | None = None

    @property
    def target(self) -> Target:
        """During an upgrade the masters differ, and the oldest version counts."""
        return min(
            (each.target for each in self.destinations), key=lambda target: (target.version, target.release)
        )

    @property
    def modules(self) -> list[str]:
        return min(self.destinations, key=lambda each: (len(each.modules), each.target.version)).modules


@contextmanager
def receiver_at(server: ServerDestination, target: Target | None) -> Iterator[Receiver]:
    if db := server.address.db:
        hint = "Keys go to their own databases, so leave the number out of the address."
        raise BadArgument(
            f"the address names database {db}", path=server.name, hint=hint, remedy=f"move_database {db}"
        )
    with ExitStack() as stack:
        connection = stack.enter_context(server.connection())
        if server.is_cluster and is_cluster_node(connection):
            cluster = Cluster(server, target, stack)
            yield Receiver(connection.name, cluster.masters, cluster)
        else:
            line = stack.enter_context(closing(ReconnectingLink(connection, server.dial)))
            yield Receiver(connection.name, [Destination(line, target)])


def load_into(
    receiver: Receiver,
    reader: Reader,
    plan: Plan,
    policy: OnExisting,
    on_progress: OnProgress | None,
    *,
    dry_run: bool,
) -> tuple["Load", Error | None]:
    """Returns a problem instead of raising it if there is also a result to report."""
    with _prepared(reader, receiver, plan, policy, on_progress) as load:
        load.survey()
        outcome = load.outcome
        if outcome.conflicts and policy is OnExisting.FAIL:
            outcome.keys, outcome.libraries = 0, set()
            cause = f"the server already has {len(outcome.conflicts):,} of these names"
            return load, InTheWay(cause, path=receiver.name)
        if not plan.allow_loss:
            load.require_room()
        planned_keys = outcome.keys
        try:
            if not dry_run:
                load.write(may_evict=plan.allow_loss)
        except Unreachable as error:
            error.cause += f", after at least {counted(outcome.keys, 'key')} had been written, each whole"
            error.hint, error.remedy = None, "finish_load"
            return load, error
    return load, problem_after(outcome, planned_keys, policy, receiver.name)


@contextmanager
def _prepared(
    reader: Reader, receiver: Receiver, plan: Plan, policy: OnExisting, on_progress: OnProgress | None
) -> Iterator["Load"]:
    """Each server's share waits in a temporary file."""
    destinations, cluster, outcome = receiver.destinations, receiver.cluster, Outcome()
    with ExitStack() as stack:
        files = [stack.enter_context(scratch_file()) for _ in destinations]
        plan = replace(
            plan,
            target=receiver.target,
            shards=cluster.shards if cluster else None,
            modules=[*receiver.modules, *plan.modules],
            is_for_commands=True,
        )
        converted = convert([reader], [file.write for file in files], plan, destinations[0].now_ms())
        deliveries, report = list[Delivery](), joint_progress(on_progress)
        for number, (file, destination) in enumerate(zip(files, destinations, strict=True)):
            file.seek(0)
            dataset = Input(file, reader.source.name, on_progress and partial(report, number))
            deliveries.append(
                Delivery(
                    dataset, destination, cluster, outcome, deliveries, replaces=policy is OnExisting.REPLACE
                )
            )
        yield Load(converted, deliveries, outcome, policy, with_extras=not plan.selection.narrows)


@dataclass(frozen=True)
class Loaded:
    """Has the fields of the JSON result of a load. A library has None for its database."""

    keys: int
    libraries: int
    servers: int
    redirected: int
    expired: int
    evicted: int
    conflicts: list[Name]
    errors: list[Rejection]
    target: str
    dry_run: bool
    losses: list[Loss]
    warnings: list[str]


@dataclass
class Load:
    converted: Converted
    deliveries: Sequence[Delivery]
    outcome: Outcome
    policy: OnExisting
    with_extras: bool

    def report(self, *, dry_run: bool) -> Loaded:
        outcome = self.outcome
        return Loaded(
            keys=outcome.keys,
            libraries=len(outcome.libraries),
            servers=len(self.deliveries),
            redirected=outcome.redirected,
            expired=outcome.expired,
            evicted=outcome.evicted,
            conflicts=outcome.conflicts,
            errors=outcome.errors,
            target=self.converted.target.name,
            dry_run=dry_run,
            losses=self.converted.losses,
            warnings=outcome.warnings,
        )

    def survey(self) -> None:
        """Fills in the outcome that a write would have, without changing any server."""
        outcome = self.outcome
        for delivery in self.deliveries:
            delivery.survey(with_extras=self.with_extras)
        outcome.conflicts, outcome.warnings = (
            [*dict.fromkeys(outcome.conflicts)],
            [*dict.fromkeys(outcome.warnings)],
        )
        if self.policy is OnExisting.SKIP:
            outcome.keys -= sum(db is not None for db, _ in outcome.conflicts)
            outcome.libraries -= {name for db, name in outcome.conflicts if db is None}

    def require_room(self) -> None:
        for delivery in self.deliveries:
            require_room(delivery, replaces=self.policy is OnExisting.REPLACE)

    def write(self, *, may_evict: bool) -> None:
        """The servers take turns. The outcome stays true if a connection is lost."""
        outcome = self.outcome
        skipped = set(() if self.policy is OnExisting.REPLACE else outcome.conflicts)
        outcome.keys, outcome.expired, outcome.libraries = 0, 0, set()
        for delivery in self.deliveries:
            delivery.begin_writing()
        deque(zip_longest(*(each.write(skipped, may_evict=may_evict) for each in self.deliveries)), maxlen=0)
        for delivery in self.deliveries:
            delivery.count_evictions()
