"""Holds one ACL user: its passwords, and the selectors of which one must allow a command."""

import copy
import hashlib
import hmac
import re
from collections.abc import Iterable, Iterator, Sequence

from rdbkit.protocol.signatures import Signature
from server.access.selector import Denial, Selector

_BAD_HASH = (
    "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters"
)


class BadRule(Exception):
    """`rule` may hold a password, so only the client that sent it may see it."""

    def __init__(self, rule: bytes, cause: str) -> None:
        super().__init__(cause)
        self.rule = rule


class OpenSelector(BadRule):
    def __init__(self, rule: bytes) -> None:
        super().__init__(rule, "Unmatched parenthesis in acl selector")


def _digest(password: bytes) -> bytes:
    return hashlib.sha256(password).hexdigest().encode()


def _with_whole_selectors(words: Iterable[bytes]) -> Iterator[bytes]:
    selector: list[bytes] = []
    for word in words:
        if selector or word.startswith(b"("):
            selector.append(word)
            if word.endswith(b")"):
                yield b" ".join(selector)
                selector = []
        else:
            yield word
    if selector:
        raise OpenSelector(selector[0])


class User:
    """A user does not change. `with_rules` makes its successor, so a bad rule leaves no trace."""

    def __init__(self, name: bytes, *, has_all_channels: bool = False) -> None:
        self.name = name
        self._reset(has_all_channels)

    def _reset(self, has_all_channels: bool) -> None:
        self.is_on = self.takes_any_password = self.may_do_anything = False
        self.digests: dict[bytes, None] = {}
        self.selectors = [Selector(has_all_channels=has_all_channels)]
        self._payloads = b"sanitize-payload"  # This is only shown, since RESTORE always checks its payload.

    def with_rules(self, words: Iterable[bytes], *, has_all_channels: bool = False) -> "User":
        """Raises BadRule. `has_all_channels` is what a new selector starts with."""
        user = copy.deepcopy(self)
        for rule in list(_with_whole_selectors(filter(None, words))):
            try:
                user._apply(rule, has_all_channels)
            except ValueError as error:
                raise BadRule(rule, str(error)) from None
        user.may_do_anything = any(each.allows_everything for each in user.selectors)
        return user

    def _apply(self, rule: bytes, has_all_channels: bool) -> None:
        word = rule.lower()
        if word in (b"on", b"off"):
            self.is_on = word == b"on"
        elif word in (b"nopass", b"resetpass"):
            self.takes_any_password, self.digests = word == b"nopass", {}
        elif word in (b"sanitize-payload", b"skip-sanitize-payload"):
            self._payloads = word
        elif word == b"clearselectors":
            del self.selectors[1:]
        elif word == b"reset":
            self._reset(has_all_channels)
        elif rule.startswith((b">", b"#", b"<", b"!")):
            self._change_passwords(rule[:1], rule[1:])
        elif rule.startswith(b"("):
            self.selectors.append(Selector(has_all_channels=has_all_channels))
            for each in rule[1:-1].split():
                self.selectors[-1].apply(each)
        else:
            self.selectors[0].apply(rule)

    def _change_passwords(self, sign: bytes, given: bytes) -> None:
        if not re.fullmatch(rb"[0-9a-f]{64}", digest := _digest(given) if sign in b"<>" else given):
            raise ValueError(_BAD_HASH)
        if sign in b">#":
            self.takes_any_password, self.digests[digest] = False, None
        elif digest in self.digests:
            del self.digests[digest]
        else:
            raise ValueError("The password you are trying to remove from the user does not exist")

    @property
    def flags(self) -> list[bytes]:
        return [b"on" if self.is_on else b"off", *[b"nopass"] * self.takes_any_password, self._payloads]

    @property
    def rules(self) -> list[bytes]:
        """These words make the same user from a new one."""
        first, *others = (each.rules for each in self.selectors)
        selectors = (word for each in others for word in (b"(%b)" % b" ".join(each)).split())
        return [*self.flags, *(b"#" + each for each in self.digests), *first, *selectors]

    @property
    def is_open(self) -> bool:
        return self.is_on and self.takes_any_password

    def accepts(self, password: bytes) -> bool:
        digest = _digest(password)
        return self.is_open or (
            self.is_on and any(hmac.compare_digest(digest, each) for each in self.digests)
        )

    def denial(self, signature: Signature, argv: Sequence[bytes]) -> Denial | None:
        if self.may_do_anything:
            return None
        denials = []
        for selector in self.selectors:
            if (denial := selector.denial(signature, argv)) is None:
                return None
            denials.append(denial)
        return max(denials)

    def may_read_any_key_in(self, signature: Signature, argv: Sequence[bytes]) -> bool:
        return any(each.reads_any_key and each.denial(signature, argv) is None for each in self.selectors)

    def may_listen_to(self, name: bytes, *, is_pattern: bool) -> bool:
        return any(each.channel_denial([name], are_patterns=is_pattern) is None for each in self.selectors)
