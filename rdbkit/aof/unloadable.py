"""Finds the option that Redis 8.8 logs, but crashes on when it loads the AOF.

It is the CAS of VADD, which only moves work to a thread.
"""

from collections.abc import Iterator, Sequence

from rdbkit.aof.log import LogFile


def cas_positions(argv: Sequence[bytes]) -> list[int]:
    """`argv` is a VADD. Its options follow the element, which can be named CAS too."""
    at = 4 if argv[2].lower() == b"reduce" else 2
    is_listed = at + 1 < len(argv) and argv[at].lower() == b"values" and argv[at + 1].isdigit()
    at += 3 + (int(argv[at + 1][:18]) if is_listed else 0)
    found = []
    while at < len(argv):
        if (option := argv[at].lower()) == b"cas":
            found.append(at)
        at += 2 if option in (b"setattr", b"ef", b"m") else 1
    return found


def cas_edits(part: LogFile, span: range) -> Iterator[tuple[range, bytes]]:
    """Yields each range of the commands in `span` that must be replaced, with its replacement."""
    verbs = {
        each.name
        for each in part.survey.totals.verbs.values()
        if each.signature and each.signature.name == "vadd"
    }
    for argv in (scanner := part.scanner(span)) if verbs else ():
        if scanner.verb.name in verbs and len(argv) > 2 and (found := cas_positions(argv)):
            count = b"*%d" % (len(argv) - len(found))
            yield range(scanner.start, scanner.start + len(b"*%d" % len(argv))), count
            for at in found:
                start = scanner.offset - sum(
                    len(b"$%d\r\n\r\n" % len(word)) + len(word) for word in argv[at:]
                )
                yield range(start, start + len(b"$3\r\nCAS\r\n")), b""
