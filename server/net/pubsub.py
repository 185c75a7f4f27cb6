"""Tracks subscriptions. A `kind` is a command prefix: empty, `p` for patterns, or `s` for shards."""

from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import glob_filter
from server.core.replies import Push
from server.net.peer import Peer
from server.process import log


class PubSub:
    def __init__(self) -> None:
        self.listeners: dict[bytes, dict[bytes, dict[Peer, None]]] = {b"": {}, b"p": {}, b"s": {}}

    def subscribe(self, client: Peer, kind: bytes, name: bytes) -> None:
        client.subscriptions[kind][name] = None
        self.listeners[kind].setdefault(name, {})[client] = None

    def unsubscribe(self, client: Peer, kind: bytes, name: bytes) -> None:
        if name in client.subscriptions[kind]:
            del client.subscriptions[kind][name], self.listeners[kind][name][client]
            if not self.listeners[kind][name]:
                del self.listeners[kind][name]

    def forget(self, client: Peer) -> None:
        for kind, names in client.subscriptions.items():
            for name in list(names):
                self.unsubscribe(client, kind, name)

    def publish(self, kind: bytes, channel: bytes, message: bytes) -> int:
        received = self._deliver(kind, channel, Push([kind + b"message", channel, message]))
        for pattern in list(self.listeners[b"p"]) if not kind else ():
            try:
                if glob_filter(pattern, [channel]):
                    received += self._deliver(b"p", pattern, Push([b"pmessage", pattern, channel, message]))
            except Unsupported as error:
                for client in list(self.listeners[b"p"].get(pattern, ())):
                    log.warning("Closing the connection from %s: %s", client.connection.address, error.cause)
                    client.connection.abort()
        return received

    def _deliver(self, kind: bytes, name: bytes, message: Push) -> int:
        clients = list(self.listeners[kind].get(name, ()))
        for client in clients:
            client.connection.notify(message)
        return len(clients)
