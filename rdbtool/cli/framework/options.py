"""The arguments and flags that many commands share."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rdbkit.errors import BadArgument
from rdbkit.io.durable import check_output
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb import targets
from rdbkit.rdb.targets import TARGETS, find_target
from rdbkit.values import TYPE_NAMES
from rdbtool.cli.framework.declaring import Section, argument, option, require_with, switch
from rdbtool.cli.framework.parsing import parse_bytes
from rdbtool.common.key_lists import listed_keys
from rdbtool.common.paths import STANDARD_STREAM, local_path, source_paths
from rdbtool.convert.choices import OnExisting

if TYPE_CHECKING:
    from rdbtool.convert.edits import Edits
    from rdbtool.convert.run import Plan
    from rdbtool.report._patterns import PrefixRules


def target_option(text: str) -> Any:
    return option("SERVER", text, "--target", autocompletion=lambda: list(TARGETS))


def _filter(metavar: str, text: str, name: str, **more: Any) -> Any:
    return option(metavar, text, name, section=Section.FILTERS, **more)


COMPRESSION_HELP = "A name that ends in .lz4, .gz or .zst is compressed."

Source = Annotated[
    str,
    argument(
        "SOURCE",
        "An RDB file, an AOF, a data or backup directory, a server's URL, or `-` for standard input.",
    ),
]
AsJson = Annotated[bool, switch("--json", "Print the result as one JSON document.", Section.OUTPUT)]
Quiet = Annotated[bool, option(None, "Print nothing on success.", "--quiet", "-q", section=Section.OUTPUT)]
Force = Annotated[bool, switch("--force", "Replace the output if it exists.", Section.OUTPUT)]
OutputOrStandard = Annotated[
    str,
    option(
        "PATH",
        f"Write here instead of to standard output. {COMPRESSION_HELP}",
        "--output",
        "-o",
        show_default=False,
    ),
]
Html = Annotated[str | None, option("FILE", "Also write an HTML page with charts, which works offline.")]
DryRun = Annotated[bool, switch("--dry-run", "Say what would be done, and change nothing.")]
AllowLoss = Annotated[bool, switch("--allow-loss", "Write even if the target cannot hold all of the data.")]
MaxLoss = Annotated[
    str | None, option("SIZE", "Write nothing and exit 6 if more than this is lost, such as 64k.")
]
MemoryTarget = Annotated[str | None, target_option("Estimate memory for this server, such as valkey-9.1.")]
Target = Annotated[
    str | None,
    target_option("Write for this server, such as redis-7.2. Default: the one that wrote the data."),
]
OnExistingKey = Annotated[
    OnExisting | None,
    option(None, "What to do with a key that the server already has. Default: fail.", "--on-conflict"),
]

Dbs = Annotated[list[int] | None, _filter("N", "Take only this database.", "--db", min=0)]
Keys = Annotated[list[str] | None, _filter("KEY", "Take only this key.", "--key")]
Match = Annotated[list[str] | None, _filter("GLOB", "Take only keys that match.", "--match")]
Exclude = Annotated[list[str] | None, _filter("GLOB", "Leave out keys that match.", "--exclude")]
Types = Annotated[
    list[str] | None, _filter("TYPE", f"Take only this type: {', '.join(TYPE_NAMES)}.", "--type")
]
KeysFrom = Annotated[
    list[str] | None, _filter("FILE", "Take only the keys that FILE lists, one on each line.", "--keys-from")
]
ExcludeFrom = Annotated[
    list[str] | None, _filter("FILE", "Leave out the keys that FILE lists.", "--exclude-from")
]
Sample = Annotated[
    str | None, _filter("PERCENT", "Take this share of the keys, such as 1%, alike in each run.", "--sample")
]


def key_filter(
    dbs: Dbs = None,
    keys: Keys = None,
    match: Match = None,
    exclude: Exclude = None,
    types: Types = None,
    keys_from: KeysFrom = None,
    exclude_from: ExcludeFrom = None,
    sample: Sample = None,
) -> KeyFilter:
    if [*(keys_from or ()), *(exclude_from or ())].count(STANDARD_STREAM) > 1:
        raise BadArgument("standard input can give only one list of keys")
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
        listed=_keys_in(keys_from) if keys_from else None,
        excluded_keys=_keys_in(exclude_from or ()),
        sample=None if sample is None else _fraction(sample),
    )


def prefix_rules(
    separators: Annotated[
        list[str] | None,
        option(
            "CHARS",
            "Divide key names at these characters alone. Default: all punctuation.",
            "--separator",
            section=Section.PREFIXES,
        ),
    ] = None,
    globs: Annotated[
        list[str] | None,
        option(
            "GLOB",
            "Count the keys that match as one prefix. The first such GLOB wins.",
            "--prefix",
            section=Section.PREFIXES,
        ),
    ] = None,
) -> "PrefixRules":
    from rdbtool.report._patterns import PrefixRules

    if "" in (*(separators or ()), *(globs or ())):
        raise BadArgument("--separator and --prefix cannot be empty")
    return PrefixRules(
        separators=b"".join(map(parse_bytes, separators or ())), globs=map(parse_bytes, globs or ())
    )


def _keys_in(files: Iterable[str]) -> Iterator[bytes]:
    for name in files:
        if name == STANDARD_STREAM:
            yield from listed_keys(sys.stdin.buffer.read(), "standard input")
        else:
            yield from listed_keys(local_path(name, "a list of keys").read_bytes(), name)


def _fraction(text: str) -> float:
    """The sign is required, since 0.5 alone could mean a half or a two-hundredth."""
    if not (found := re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*%\s*", text)):
        raise BadArgument("--sample takes a percentage with its sign, such as 1% or 0.5%")
    return float(found[1]) / 100


def target_modules(
    with_modules: Annotated[
        list[str] | None,
        option("NAME[:VERSION]", "The target has this module. `inspect` shows the names.", "--with-module"),
    ] = None,
    without_modules: Annotated[
        list[str] | None,
        option(
            "NAME", "The target lacks this module. `bundled` is all that Redis 8 ships.", "--without-module"
        ),
    ] = None,
) -> list[str]:
    for text in with_modules or ():
        if not re.fullmatch(r"[^:]+(:[0-9]{1,4})?", text):
            raise BadArgument(f"--with-module takes NAME, or NAME:VERSION with a number, not {text!r}")
    for text in without_modules or ():
        if not re.fullmatch(r"[^:]+", text):
            raise BadArgument(f"--without-module takes a NAME, not {text!r}")
    return [*(f"{name}:none" for name in without_modules or ()), *(with_modules or ())]


def modules_of(stated: list[str], *, has_target: bool) -> list[str]:
    for text in stated:
        require_with(
            "--without-module" if text.endswith(":none") else "--with-module", text, "--target", has_target
        )
    return stated


def target_of(name: str | None) -> "targets.Target | None":
    return None if name is None else find_target(name)


def plan_of(
    target: str | None,
    modules: list[str],
    allow_loss: bool,
    selection: KeyFilter,
    edits: "Edits | None" = None,
    *,
    is_for_server: bool = False,
) -> "Plan":
    """A running server needs no named target, since it tells its own version."""
    from rdbtool.convert.edits import Edits
    from rdbtool.convert.run import Plan

    modules = modules_of(modules, has_target=is_for_server or target is not None)
    return Plan(target_of(target), selection, edits or Edits(), modules=modules, allow_loss=allow_loss)


Metrics = Annotated[str | None, option("FILE", "Write Prometheus metrics to FILE, also on failure.")]


def metrics_path(given: str | None, source: str) -> Path | None:
    if given is None:
        return None
    check_output(path := local_path(given, "--metrics"), replace=True, inputs=source_paths(source))
    return path
