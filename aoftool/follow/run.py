"""One run of `aoftool follow` records a server, and keeps the archive, its copy and its metrics."""

import os
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aoftool.follow.archive_files import open_archive_files
from aoftool.follow.link import Follower
from aoftool.follow.maintenance import Schedule, maintained
from aoftool.follow.metrics import measured
from aoftool.follow.shipping import Shipper
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.io.stores import Store
from rdbtool.live.servers import Server

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


@dataclass(frozen=True)
class Plan:
    server: Server
    directory: Path
    schedule: Schedule
    vocabulary: Vocabulary
    recipients: tuple[str, ...]
    copy: Store | None
    metrics: Path | None
    resyncs: bool
    allows_disk_sync: bool
    is_shard: bool = False
    cluster_copy: Store | None = None  # This holds the copies of all shards.
    refuses_wrong_copy: bool = True  # A shard that joins later must be followed, whatever the store says.


class Totals(NamedTuple):
    commands: int
    bases: int
    offset: int | None
    is_copied: bool | None  # The copy has all of the archive. Without a copy, this is None.


def follow_server(
    plan: Plan, tell: Callable[[str], None], on_start: Callable[[Follower], None] = lambda _: None
) -> Totals:
    """Runs until a signal stops it."""
    with ExitStack() as stack:
        observed = stack.enter_context(measured(plan.metrics, str(plan.directory)))
        archive = stack.enter_context(open_archive_files(plan.directory, plan.recipients))
        follower = Follower(
            plan.server,
            archive,
            plan.schedule,
            tell,
            allows_disk_sync=plan.allows_disk_sync,
            is_shard=plan.is_shard,
        )
        follower.recover(resyncs=plan.resyncs)
        shipper = Shipper(archive, plan.copy, plan.cluster_copy, plan.schedule, tell) if plan.copy else None
        observed.archive, observed.shipper, observed.follower = archive, shipper, follower
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: follower.stop())
        on_start(follower)
        if shipper is not None:
            stop = partial(os.kill, os.getpid(), signal.SIGTERM)
            stack.enter_context(shipper.running(stop if plan.refuses_wrong_copy else None))
        with maintained(archive, plan.schedule, plan.vocabulary, tell):
            follower.run()
    offset = follower.reached.position.offset if follower.reached else None
    return Totals(follower.commands, follower.bases, offset, shipper.is_whole if shipper else None)
