"""Sums up a drill's rounds, for JSON and for JUnit XML."""

from collections.abc import Sequence
from typing import TypedDict
from xml.etree import ElementTree

from aoftool.drill.rounds import Result
from rdbkit.text import printable


class Totals(TypedDict):
    rounds: int
    acknowledged: int
    lost: int
    max_loss_ms: int
    max_recovery_ms: int
    repairs: int
    broken: int  # This counts the rounds with problems.


def totals_of(results: Sequence[Result]) -> Totals:
    return Totals(
        rounds=len(results),
        acknowledged=sum(each.acknowledged for each in results),
        lost=sum(each.lost for each in results),
        max_loss_ms=max(each.loss_ms for each in results),
        max_recovery_ms=max(each.recovery_ms or 0 for each in results),
        repairs=sum(each.repaired for each in results),
        broken=sum(bool(each.problems) for each in results),
    )


def junit_of(results: Sequence[Result], seed: int) -> bytes:
    """Makes a test suite for each policy, and a test case for each round."""
    root = ElementTree.Element("testsuites", name="aoftool drill")
    for policy in dict.fromkeys(each.policy for each in results):
        own = [each for each in results if each.policy is policy]
        counts = {"tests": len(own), "failures": totals_of(own)["broken"], "errors": 0}
        suite = ElementTree.SubElement(
            root, "testsuite", {k: str(v) for k, v in counts.items()}, name=policy.value
        )
        ElementTree.SubElement(
            ElementTree.SubElement(suite, "properties"), "property", name="seed", value=str(seed)
        )
        for each in own:
            name = f"round {each.round}: {each.fault} during {each.aim}"
            case = ElementTree.SubElement(
                suite, "testcase", name=name, classname=f"drill.{policy}", time=str(each.seconds)
            )
            if problems := [*map(printable, each.problems)]:
                ElementTree.SubElement(case, "failure", message=problems[0]).text = "\n".join(problems)
            figures = f"{each.acknowledged} acknowledged, {each.lost} lost, in a window of {each.loss_ms} ms"
            ElementTree.SubElement(case, "system-out").text = figures
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
