"""The arguments and flags that commands share."""

import re
from typing import Annotated, Any

import typer

from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.targets import TARGETS
from rdbkit.text import from_text
from rdbkit.values import TYPE_NAMES
from rdbtool.common.endpoints import require_with
from rdbtool.common.notices import inform
from rdbtool.common.units import parse_moment_ms, reading_notes


def target_option(text: str) -> Any:
    return typer.Option("--target", metavar="SERVER", help=text, autocompletion=lambda: list(TARGETS))


Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A dump, a log, a backup directory, a server's URL, or `-`.")
]
Version = Annotated[bool, typer.Option("--version", help="Show the version.")]  # start.py answers it
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing on success.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]
AllowLoss = Annotated[
    bool, typer.Option("--allow-loss", help="Write even if the target cannot hold everything.")
]
WithModules = Annotated[
    list[str] | None,
    typer.Option(
        "--with-module", metavar="NAME[:VERSION]", help="The target has this module, as `inspect` names it."
    ),
]
MemoryTarget = Annotated[str | None, target_option("Estimate memory for this one, such as valkey-9.1.")]
Target = Annotated[str | None, target_option("Such as redis-7.2. Default: the source's own.")]

Dbs = Annotated[list[int] | None, typer.Option("--db", metavar="N", min=0, help="Only this database.")]
Keys = Annotated[list[str] | None, typer.Option("--key", metavar="KEY", help="Only this key.")]
Match = Annotated[list[str] | None, typer.Option("--match", metavar="GLOB", help="Only keys that match.")]
Exclude = Annotated[list[str] | None, typer.Option("--exclude", metavar="GLOB", help="No keys that match.")]
Types = Annotated[
    list[str] | None, typer.Option("--type", metavar="TYPE", help=f"Only this type: {', '.join(TYPE_NAMES)}.")
]


def key_filter(
    dbs: Dbs = None, keys: Keys = None, match: Match = None, exclude: Exclude = None, types: Types = None
) -> KeyFilter:
    names = [name.lower() for name in types or ()]
    for name in names:
        if name not in TYPE_NAMES:
            raise BadArgument(f"unknown type {name!r}; choose from {', '.join(TYPE_NAMES)}")
    return KeyFilter(
        dbs=dbs or (),
        keys=map(parse_bytes, keys or ()),
        match=map(parse_bytes, match or ()),
        exclude=map(parse_bytes, exclude or ()),
        types=names,
    )


def modules_of(given: list[str] | None, *, has_target: bool) -> list[str]:
    require_with("--with-module", given, "--target", has_target)
    for text in given or ():
        if not re.fullmatch(r"[^:]+(:[0-9]{1,4})?", text):
            raise BadArgument(f"--with-module takes NAME, or NAME:VERSION with a number, not {text!r}")
    return given or []


def parse_moment(text: str | None) -> int | None:
    """It also says how a time without a zone or a date was read."""
    for note in reading_notes(text):
        inform(note)
    return None if text is None else parse_moment_ms(text)


def command_name(text: str) -> bytes:
    """`xgroup|create` is `XGROUP CREATE`."""
    return b" ".join(parse_bytes(text).upper().replace(b"|", b" ").split())


def parse_bytes(text: str) -> bytes:
    try:
        return from_text(text)
    except ValueError as error:
        raise BadArgument(f"an argument begins with base64: but the rest is not Base64 ({error})") from None


def split_pair(flag: str, text: str) -> tuple[str, str]:
    """At the `=` that is not Base64 padding."""
    found = re.fullmatch(
        r"(base64:(?:[^=]{4})*(?:[^=]{2}==|[^=]{3}=)?|[^=]*)=(base64:.*|[^=]*)", text, re.DOTALL
    )
    if found is None:
        hint = "Write a side that has an = of its own as base64:..."
        raise BadArgument(f"{flag} takes the old and the new with one = between them", hint=hint)
    return found[1], found[2]
