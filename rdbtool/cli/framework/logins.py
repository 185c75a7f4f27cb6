"""Refuses an address where it does not belong, since a message might print it with its password."""

from rdbkit.client.addresses import has_login
from rdbkit.errors import BadArgument
from rdbkit.io.places import open_store
from rdbkit.io.stores import is_store_url
from rdbtool.common.paths import address_kind, is_address

# These arguments are addresses, or data that can look like one. Their own parsers never print them.
_MAY_HOLD_LOGINS = {
    "source",
    "sources",
    "a",
    "b",
    "log",
    "file",
    "url",
    "to",
    "key",
    "keys",
    "pattern",
    "exclude_value",
    "match",
    "exclude",
    "rename_prefix",
}
_POSITIONS = {"at", "before", "skip"}
_MAY_BE_IN_BUCKETS = {"copy_to", "html", "output", "place", "suspects"}


def refuse_misplaced_address(parameter: str, label: str, text: str) -> None:
    is_suspect = has_login if parameter in _POSITIONS else is_address
    if parameter in _MAY_BE_IN_BUCKETS and is_store_url(text):
        open_store(text)  # This refuses an address with a login, and contacts nothing.
    elif parameter not in _MAY_HOLD_LOGINS and is_suspect(text):
        hint = "If a file's name only looks like an address, write ./ in front of it."
        hint = hint if label.startswith("-") else f"Check the order of the arguments. {hint}"
        raise BadArgument(f"{label} cannot be {address_kind(text)}", hint=hint)
