from server.core.arguments import matching
from server.core.registry import command
from server.core.replies import Push, Reply, Several, bad_subcommand
from server.net.client import Client


def _confirmation(c: Client, kind: bytes, verb: bytes, name: bytes | None) -> Push:
    together = (b"s",) if kind == b"s" else (b"", b"p")
    return Push([kind + verb, name, sum(len(c.subscriptions[each]) for each in together)])


def _confirmed(c: Client, confirmations: Reply) -> Reply:
    c.refresh()
    if not c.silent_replies:
        return confirmations
    c.connection.send(confirmations)  # These are push messages, which CLIENT REPLY does not silence.
    return Several()


def _register_subscribing(kind: bytes) -> None:
    @command(f"{kind.decode()}subscribe")
    def subscribe(c: Client, *names: bytes) -> Reply:
        confirmations = Several()
        for name in names:
            c.server.pubsub.subscribe(c, kind, name)
            confirmations.append(_confirmation(c, kind, b"subscribe", name))
        return _confirmed(c, confirmations)

    @command(f"{kind.decode()}unsubscribe")
    def unsubscribe(c: Client, *names: bytes) -> Reply:
        confirmations = Several()
        for name in names or list(c.subscriptions[kind]):
            c.server.pubsub.unsubscribe(c, kind, name)
            confirmations.append(_confirmation(c, kind, b"unsubscribe", name))
        return _confirmed(c, confirmations or _confirmation(c, kind, b"unsubscribe", None))


def _register_publishing(kind: bytes, prefix: str) -> None:
    @command(f"{kind.decode()}publish")
    def publish(c: Client, channel: bytes, message: bytes) -> Reply:
        if c.server.cluster is not None:
            c.server.cluster.publish(channel, message, is_sharded=bool(kind))
        elif not c.engine.is_replica:
            c.server.replication.pass_on_message(c.db.number, [kind.upper() + b"PUBLISH", channel, message])
        return c.server.pubsub.publish(kind, channel, message)

    @command(f"pubsub|{prefix}channels")
    def channels(c: Client, pattern: bytes = b"*", *more: bytes) -> Reply:
        if more:
            raise bad_subcommand("pubsub", f"{prefix}channels".upper().encode())
        return matching(pattern, list(c.server.pubsub.listeners[kind]))

    @command(f"pubsub|{prefix}numsub")
    def numsub(c: Client, *names: bytes) -> Reply:
        listeners = c.server.pubsub.listeners[kind]
        return [each for name in names for each in (name, len(listeners.get(name, ())))]


for _kind in (b"", b"p", b"s"):
    _register_subscribing(_kind)
_register_publishing(b"", "")
_register_publishing(b"s", "shard")


@command("pubsub|numpat")
def numpat(c: Client) -> Reply:
    return len(c.server.pubsub.listeners[b"p"])
