"""Keeps nodes.conf, which is the node's identity and its memory of the votes that it gave."""

from contextlib import suppress
from pathlib import Path

from rdbkit.errors import Damaged
from rdbkit.io.durable import durable_files, remove_drafts
from rdbkit.io.locks import Claims
from server.cluster.node_lines import restore, stored_text
from server.cluster.state import State


class NodesFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._claims = Claims(
            "another node is using this cluster configuration",
            "Give each node its own `dir` or `cluster-config-file`.",
        )

    def load(self, state: State, *, tls: bool) -> None:
        """Locks the file until `close`. Without a file, the node is a new one."""
        self._claims.claim(self.path)
        remove_drafts(self.path.parent, self.path.name)
        try:
            with suppress(FileNotFoundError):
                restore(state, self.path.read_text("utf-8-sig", "replace"), tls=tls)
        except Damaged as error:
            hint = "Mend that line. Without the file, this would be a new node that knows no cluster."
            raise Damaged(error.cause, path=str(self.path), hint=hint) from None

    def save(self, state: State) -> None:
        with durable_files([self.path], replace=True) as (file,):
            file.write(stored_text(state).encode())
        state.is_unsaved = False

    def close(self) -> None:
        self._claims.release()
