"""Implements XNACK, and XDELEX and XACKDEL, which take consumer groups into account."""

from collections.abc import Sequence

from server.core.arguments import INT32_MAX, INT64_MAX, Options, bounded, integer
from server.core.commands.stream_arguments import POLICIES, entry_id
from server.core.commands.stream_consumer_actions import find_group
from server.core.commands.stream_groups import group_changed
from server.core.registry import command
from server.core.replies import Reply, ReplyError, shown, syntax_error
from server.core.session import Session
from server.core.types.stream import Stream

_NOT_FOUND, _DELETED, _STILL_NEEDED = -1, 1, 2
_COUNT_CHANGES = {b"silent": -1, b"fail": 0, b"fatal": INT64_MAX}


def _policy_and_ids(arguments: Sequence[bytes]) -> tuple[bytes | None, Sequence[bytes]]:
    policy, options = None, Options(arguments)
    texts: Sequence[bytes] = ()
    for word in options:
        if word in POLICIES and policy is None:
            policy = word
        elif word == b"ids":
            count = bounded(options.operand(), 1, complaint="Number of IDs must be a positive integer")
            if count > options.left:
                raise ReplyError("The `numids` parameter must match the number of arguments")
            texts = options.operands(count)
        else:
            raise syntax_error()
    if not texts:
        raise ReplyError("IDS option is required")
    return policy, texts


def _delete(stream: Stream, id: int, policy: bytes | None) -> int:
    if policy == b"acked" and stream.is_needed(id):
        return _STILL_NEEDED
    if policy == b"delref":
        stream.acknowledge_everywhere(id)
    return _DELETED if stream.delete(id) else _NOT_FOUND


@command("xdelex")
def xdelex(c: Session, key: bytes, *arguments: bytes) -> Reply:
    stream, (policy, texts) = c.db.fetch(key, Stream), _policy_and_ids(arguments)
    if stream is None:
        return [_NOT_FOUND] * len(texts)
    ids = [entry_id(text) for text in texts]
    ends_deliveries = policy == b"delref" and any(map(stream.is_pending, ids))
    outcomes = [_delete(stream, id, policy) for id in ids]
    if _DELETED in outcomes or ends_deliveries:
        c.db.changed(key, stream, quietly=_DELETED not in outcomes)
    return outcomes


@command("xackdel")
def xackdel(c: Session, key: bytes, name: bytes, *arguments: bytes) -> Reply:
    stream, (policy, texts) = c.db.read(key, Stream), _policy_and_ids(arguments)
    if stream is None or (group := stream.groups.get(name)) is None:
        return [_NOT_FOUND] * len(texts)
    length = stream.length
    # A pending ID whose entry was already gone counts as deleted.
    outcomes = [
        max(_delete(stream, id, policy), _DELETED) if group.acknowledge(id) else _NOT_FOUND
        for id in [entry_id(text) for text in texts]
    ]
    if set(outcomes) != {_NOT_FOUND}:
        stream.reweigh(group)
        c.db.changed(key, stream, quietly=stream.length == length)
    return outcomes


def _release_options(arguments: Sequence[bytes]) -> tuple[list[int], int | None, bool]:
    """Returns the IDs, RETRYCOUNT and FORCE."""
    texts: Sequence[bytes] = ()
    retry_count, is_forced, options = None, False, Options(arguments)
    for word in options:
        if word == b"force":
            is_forced = True
        elif word == b"ids" and options.left:
            count = bounded(options.operand(), 1, INT32_MAX, "numids must be a positive integer")
            if count > options.left:
                raise ReplyError("number of IDs doesn't match numids")
            texts = options.operands(count)
        elif word != b"retrycount" or not options.left:
            raise ReplyError(f"Unrecognized XNACK option '{shown(options.latest)}'")
        elif (retry_count := integer(options.operand())) < 0:
            raise ReplyError("Invalid RETRYCOUNT value, must be >= 0")
    if not texts:
        raise ReplyError("syntax error, expected IDS keyword")
    return [entry_id(text) for text in texts], retry_count, is_forced


@command("xnack")
def xnack(c: Session, key: bytes, name: bytes, mode: bytes, *arguments: bytes) -> Reply:
    stream, group = find_group(c, key, name)
    if (change := _COUNT_CHANGES.get(mode.lower())) is None:
        raise ReplyError("mode must be SILENT, FAIL, or FATAL")
    ids, retry_count, is_forced = _release_options(arguments)
    released = 0
    for id in ids:
        delivery = group.pending.find(id)
        if delivery is not None or (is_forced and stream.find(id) is not None):
            count = max((0 if delivery is None else delivery.count) + change, 0)
            group.deliver(id, None, 0, count if retry_count is None else retry_count)
            released += 1
    if released:
        group_changed(c, key, stream, group)
        c.db.wake(key)
    return released
