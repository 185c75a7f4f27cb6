"""Prints the result of `cut`."""

import shlex
from collections.abc import Iterator

from aoftool.recovery.cut.run import Cut
from aoftool.recovery.selection import Selection
from rdbkit.protocol.reach import FLUSHES
from rdbkit.text import counted, printable
from rdbtool.cli.framework.printing import show, warn_all
from rdbtool.common.units import reading_notes, size_text

_SHOWN_NAMES = 10


def cut_json(selection: Selection, cut: Cut) -> dict[str, object]:
    return {
        "commands": cut.contents.commands.total(),
        "stopped_at": selection.stopped_at,
        "skipped": selection.skipped_positions,
        "torn_bytes": cut.contents.torn_bytes,
        "files": [{"name": printable(name), "bytes": size} for name, size in cut.files.items()],
        "settings": {name: printable(value) for name, value in cut.settings.items()},
        "unknown_commands": _unknown_commands(selection, cut),
        "moved_to": cut.aside and printable(str(cut.aside)),
        "warnings": cut.warnings,
        "notes": list(_notes(selection, cut)),
    }


def tell_cut(selection: Selection, cut: Cut, output: str, until: str | None, *, is_silent: bool) -> None:
    """Warnings are printed even in a silent run."""
    warn_all(f"warning: {printable(warning)}" for warning in cut.warnings)
    if not is_silent:
        show(map(printable, _lines(selection, cut, output, until)))
        warn_all(f"note: {note}" for note in _notes(selection, cut))


def _lines(selection: Selection, cut: Cut, output: str, until: str | None) -> Iterator[str]:
    base, commands = cut.contents.base, cut.contents.commands
    extent = "to the end of the AOF" if selection.stopped_at is None else f"up to {selection.stopped_at}"
    yield f"{output}: {counted(len(cut.files), 'file')}, {size_text(sum(cut.files.values()))}"
    yield from reading_notes(until)
    yield f"Copied {'the base and ' if base else ''}{counted(commands.total(), 'command')}, {extent}."
    if selection.skipped:
        yield f"Left out {', '.join(selection.skipped_positions)}."
    flushes = [f"{count:,} {name.decode()}" for name, count in commands.items() if _is_flush(name)]
    if flushes:
        yield f"That includes {' and '.join(flushes)}; `aoftool inspect` has the positions."
    if cut.aside is not None:
        yield f"The data that was there has been moved to {cut.aside}."
    words = (word for name, value in cut.settings.items() for word in (f"--{name}", value))
    yield f"Start a server on it with: {base.family if base else 'redis'}-server {shlex.join(words)}"


def _is_flush(name: bytes) -> bool:
    return name.decode("latin-1").lower() in FLUSHES


def _unknown_commands(selection: Selection, cut: Cut) -> list[str]:
    vocabulary = selection.log.parts[-1].vocabulary if selection.log.parts else None
    names = cut.contents.commands
    return sorted(printable(name) for name in names if vocabulary and vocabulary.signature_of(name) is None)


def _notes(selection: Selection, cut: Cut) -> Iterator[str]:
    yield "Without `appendonly yes` from its start, a server ignores these files and starts empty."
    yield "The server drops every key whose TTL has run out by the time it starts."
    if names := _unknown_commands(selection, cut):
        more = f" and {len(names) - _SHOWN_NAMES:,} more" if len(names) > _SHOWN_NAMES else ""
        listed = ", ".join(names[:_SHOWN_NAMES])
        yield f"The server needs the modules or the rename-command lines that give it {listed}{more}."
    base = cut.contents.base
    if modules := [name for name, use in base.modules.items() if use.required] if base else []:
        yield f"The base has data of these module types, which the server needs: {', '.join(modules)}."
    if cut.contents.is_base_unread:
        yield "The base is too new for this rdbkit to read, so it was checked by its checksum alone."
