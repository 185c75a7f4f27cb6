"""Holds what one client has asked for with CLIENT TRACKING."""

from dataclasses import dataclass


@dataclass
class Caching:
    redirect: int  # This is the ID of the client that gets the messages, or 0.
    prefixes: list[bytes]  # Only a client in BCAST mode has any.
    choice: bytes  # This is `optin`, `optout` or empty.
    skips_own_writes: bool
    is_redirect_broken: bool = False
    excepts_next: bool = False
    _excepts_this: bool = False

    @property
    def remembers_reads(self) -> bool:
        return not self.prefixes and self._excepts_this == (self.choice == b"optin")

    def make_exception(self, *, is_in_transaction: bool) -> None:
        """CLIENT CACHING holds for the next command, or for all the rest of a transaction."""
        if is_in_transaction:
            self._excepts_this = True
        else:
            self.excepts_next = True

    def begin_command(self) -> None:
        self._excepts_this, self.excepts_next = self.excepts_next, False
