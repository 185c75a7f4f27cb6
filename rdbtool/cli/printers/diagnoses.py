"""Lays out the result of `rdbtool doctor`."""

from collections.abc import Iterator

from rdbkit.text import counted, printable
from rdbtool.cli.framework.printing import styled
from rdbtool.cli.framework.tables import labelled
from rdbtool.common.units import size_text
from rdbtool.doctor.run import Diagnosis


def diagnosis_json(found: Diagnosis) -> dict[str, object]:
    findings = [
        {
            "kind": each.kind,
            "message": each.message,
            "fix": each.fixes[0],
            "other_fixes": each.fixes[1:],
            "stops_start": each.stops_start,
        }
        for each in found.findings
    ]
    return found._asdict() | {"loads": found.loads and str(found.loads), "findings": findings}


def diagnosis_lines(found: Diagnosis) -> Iterator[str]:
    colour = "red" if not found.would_start else "yellow" if found.findings else "green"
    yield from labelled("Verdict", printable(_verdict(found)), colour=colour)
    for label, texts in (("Assumed", found.assumptions), ("Note", found.notes)):
        for text in texts:
            yield from labelled(label, printable(text))
    for number, finding in enumerate(found.findings, 1):
        yield ""
        yield styled(f"{number}. {finding.kind}", fg="red" if finding.stops_start else "yellow", bold=True)
        yield from labelled("Problem", printable(finding.message))
        earlier = [each.fixes for each in found.findings[: number - 1]]
        if finding.fixes in earlier:
            yield from labelled("Fix", f"The same as for {earlier.index(finding.fixes) + 1}.")
            continue
        for at, command in enumerate(finding.fixes):  # A command that is wrapped cannot be copied.
            yield styled(("Or" if at else "Fix").ljust(11), bold=True) + command


def _verdict(found: Diagnosis) -> str:
    if not found.would_start:
        return f"{found.server} would not start."
    if found.loads is None:
        return f"{found.server} would start empty."
    held = "" if found.keys is None else f", and hold {counted(found.keys, 'key')}"
    if found.keys and found.memory_bytes:
        held += f" in about {size_text(found.memory_bytes)}"
    expired = f" The TTL of {counted(found.expired, 'key')} has run out." if found.expired else ""
    return f"{found.server} would start from {found.loads.name}{held}.{expired}"
