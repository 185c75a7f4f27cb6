"""Holds all ACL users, and reads and writes them as lines of redis.conf or of an `aclfile`."""

import codecs
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rdbkit.config.lines import Line
from rdbkit.errors import BadArgument
from rdbkit.io.durable import durable_files
from server.access.selector import has_spaces
from server.access.user import BadRule, User
from server.config.settings import Settings

DEFAULT = b"default"

_ALL_RIGHTS = (b"on", b"~*", b"&*", b"+@all")
_NO_START = "so the server would not start again"


class Users(dict[bytes, User]):
    """Raises BadArgument or OSError if the settings' users cannot be read."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._password = settings, settings["requirepass"]
        if settings["aclfile"] and settings.users:
            line = settings.users[0]
            cause = "users can be either here or in the aclfile, but not in both"
            raise BadArgument(cause, path=line.path, line=line.number)
        self.path = Path(settings["aclfile"]).absolute() if settings["aclfile"] else None
        super().__init__(self._stored())

    def _stored(self) -> dict[bytes, User]:
        lines = _lines_in(self.path) if self.path else self._settings.users
        if self._contradicts_requirepass((users := self._defined_by(lines))[DEFAULT]):
            *_, line = (each for each in lines if each.words[1] == "default")
            cause = "requirepass is set, but this gives the default user another password or none"
            raise BadArgument(cause, path=line.path, line=line.number, hint="Remove one of the two.")
        return users

    def _contradicts_requirepass(self, user: User) -> bool:
        """An aclfile may have newer passwords, since ACL SAVE does not change redis.conf."""
        password = os.fsencode(self._password)
        has_another = self.path is None and user.is_on and not user.accepts(password)
        return bool(password) and (user.is_open or has_another)

    def changed(self, name: bytes, rules: Iterable[bytes]) -> User:
        """Raises BadRule."""
        return self._changed(self.get(name), name, rules)

    def _changed(self, user: User | None, name: bytes, rules: Iterable[bytes]) -> User:
        has_all = self._settings["acl-pubsub-default"] == "allchannels"
        return (user or User(name, has_all_channels=has_all)).with_rules(rules, has_all_channels=has_all)

    def put(self, user: User) -> None:
        self[user.name] = user
        if self._contradicts_requirepass(self[DEFAULT]):  # CONFIG REWRITE must not write the two together.
            self._settings["requirepass"] = self._password = ""

    def apply_requirepass(self) -> None:
        self._password = self._settings["requirepass"]
        self[DEFAULT] = self[DEFAULT].with_rules(self._login)

    @property
    def _login(self) -> list[bytes]:
        return [b"resetpass", b">" + os.fsencode(self._password) if self._password else b"nopass"]

    @property
    def _plain_default(self) -> User:
        return User(DEFAULT).with_rules([*_ALL_RIGHTS, *self._login])

    def _defined_by(self, lines: Sequence[Line]) -> dict[bytes, User]:
        """A user in a later file replaces one in an earlier file. No message shows a password."""
        users, seen = {DEFAULT: self._plain_default}, set[tuple[str, bytes]]()
        for line in lines:
            try:
                if len(line.words) < 2 or line.words[0].lower() != "user":
                    raise ValueError("a line must have the word user, a name, and then the rules")
                name, *rules = map(os.fsencode, line.words[1:])
                if has_spaces(name):
                    raise ValueError("a user's name cannot have spaces")
                if (line.path, name) in seen:
                    raise ValueError(f"the user {line.words[1]!r} is defined twice")
                users[name] = self._changed(None, name, rules)
            except (BadRule, ValueError) as error:
                raise BadArgument(_cause(error, line), path=line.path, line=line.number) from None
            seen.add((line.path, name))
        return users

    def reload(self) -> None:
        """Raises BadArgument or OSError, and then changes nothing."""
        users = self._stored()
        self.clear()
        self.update(users)

    def save(self) -> None:
        assert self.path is not None
        if self[DEFAULT].is_open and self._settings.in_file["requirepass"]:
            raise BadArgument(f"redis.conf still has requirepass, {_NO_START}. Run CONFIG REWRITE first")
        lines = [b" ".join(words) + b"\n" for words in self._as_lines(self)]
        with durable_files([self.path], replace=True) as (file,):
            file.writelines(lines)

    def config_lines(self) -> list[list[bytes]]:
        """The lines for CONFIG REWRITE also override what included files say of a user."""
        if self.path is not None:
            if self._password and self._defined_by(_lines_in(self.path))[DEFAULT].is_open:
                cause = "the default user still has no password in the aclfile"
                raise BadArgument(f"{cause}, {_NO_START}. Run ACL SAVE first")
            return []
        included = {os.fsencode(name) for name in self._settings.included_users}
        needs_default = DEFAULT in included or self[DEFAULT].rules != self._plain_default.rules
        deleted = [[b"user", name, b"reset"] for name in sorted(included - self.keys())]
        return [*self._as_lines(name for name in self if name != DEFAULT or needs_default), *deleted]

    def _as_lines(self, names: Iterable[bytes]) -> Iterator[list[bytes]]:
        for name in sorted(names):
            rules = self[name].rules
            try:
                is_same = bool(name) and User(name).with_rules(rules).rules == rules
            except BadRule:
                is_same = False
            if not is_same:
                cause = "its name is empty, or a pattern in a selector ends with a parenthesis"
                raise BadArgument(f"the user {os.fsdecode(name)!r} could not be read back: {cause}")
            yield [b"user", name, *rules]


def _cause(error: Exception, line: Line) -> str:
    if not isinstance(error, BadRule):
        return str(error)
    # Any other rule may be a password, even one that lacks its sign.
    is_public = error.rule.startswith((b"+", b"-", b"~", b"%", b"&"))
    rule = f"the rule {os.fsdecode(error.rule)!r}" if is_public else "a rule"
    return f"{rule} of the user {line.words[1]!r} is wrong: {error}"


def _lines_in(path: Path) -> list[Line]:
    """Unlike redis.conf, this file has no quoting."""
    lines = enumerate(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), 1)
    return [
        Line([os.fsdecode(word) for word in words], str(path), number)
        for number, text in lines
        if (words := text.split()) and not words[0].startswith(b"#")
    ]
