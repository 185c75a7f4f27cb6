"""Lays out tables that fit the terminal. Importing rich for this would take as long as scanning 100 MB."""

import textwrap
from collections.abc import Iterator, Sequence

from rdbkit.text import from_text, printable
from rdbtool.cli.framework.printing import styled

_GAP = "  "
_BAR_CELLS = 12
_NARROWEST_NAME = 12
_WIDEST_SCREEN = 110
_SHOWN_NAME_BYTES = 400


def screen_width() -> int:
    import shutil  # It imports three compression libraries, which would slow every start.

    return min(shutil.get_terminal_size().columns, _WIDEST_SCREEN)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, name_width: int = 0, text_columns: int = 1
) -> Iterator[str]:
    """The first column is a name, which is cut to fit. Columns after `text_columns` are aligned right.

    Cells must already be printable. A column with an empty heading holds bars.
    """
    widths = [max(map(_cells if column[0] else len, column)) for column in zip(header, *rows, strict=True)]
    spare = screen_width() - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
    widths[0] = max(min(max(widths[0], name_width), spare), min(widths[0], _NARROWEST_NAME))

    def laid_out(row: Sequence[str]) -> str:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            if not header[index]:
                cells.append(cell and styled(cell, fg="cyan"))
            else:
                cell = _elided(cell, width)
                padding = " " * (width - _cells(cell))
                cells.append(cell + padding if index < text_columns else padding + cell)
        return _GAP.join(cells).rstrip()

    yield styled(laid_out(header), bold=True)
    yield from map(laid_out, rows)


def bar(part: int, whole: int) -> str:
    eighths = max(round(8 * _BAR_CELLS * part / whole), 1) if part else 0
    return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()


def labelled(label: str, text: str, *, colour: str | None = None) -> Iterator[str]:
    """Wraps a paragraph, and puts the label in its margin."""
    margin = 11
    for index, line in enumerate(
        textwrap.wrap(text, max(screen_width() - margin, 20), break_on_hyphens=False)
    ):
        yield (" " * margin if index else styled(label.ljust(margin), fg=colour, bold=True)) + line


def shown_name(text: str) -> str:
    name = from_text(text)
    if len(name) > _SHOWN_NAME_BYTES:
        name = name[: _SHOWN_NAME_BYTES // 2] + name[-_SHOWN_NAME_BYTES // 2 :]
    return printable(name) or '""'


def _cells(text: str) -> int:
    if text.replace("…", ".").isascii():
        return len(text)
    from wcwidth import wcswidth  # Importing it takes a quarter of a short run.

    return max(wcswidth(text), 0)


def _elided(text: str, width: int) -> str:
    """Cuts the text in the middle, since both ends of a key say what it is."""
    kept = min(len(text), width)
    shown = text
    while _cells(shown) > width:
        kept -= 1
        shown = text[: kept - kept // 3] + "…" + text[len(text) - kept // 3 :]
    return shown
