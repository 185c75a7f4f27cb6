"""The flags that say how a pattern is matched."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from rdbtool.cli.framework.declaring import Section, option, require_with, switch
from rdbtool.cli.framework.parsing import parse_bytes
from rdbtool.common.notices import notify
from rdbtool.convert.choices import OnUnsearched

if TYPE_CHECKING:
    from rdbkit.content.patterns import Pattern
    from rdbtool.convert.exclusion import Exclusion

IgnoreCase = Annotated[bool, option(None, "Let the pattern match in any letter case.", "--ignore-case", "-i")]
Fixed = Annotated[
    bool, option(None, "The pattern is plain text, not a regular expression.", "--fixed-strings", "-F")
]
NoDecode = Annotated[bool, switch("--no-decode", "Take strings as they are stored, and do not look inside.")]


def pattern_of(texts: Sequence[str], *, is_fixed: bool, ignores_case: bool) -> "Pattern":
    from rdbkit.content.patterns import Pattern

    if any("\n" in text for text in texts):
        notify("The pattern has a line break, and counts as one text. For a list, put | between its items.")
    return Pattern([*map(parse_bytes, texts)], is_fixed, ignores_case).checked()


def value_exclusion(
    exclude_value: Annotated[
        list[str] | None,
        option("PATTERN", "Leave out the keys in which `grep` finds this.", section=Section.FILTERS),
    ] = None,
    elements: Annotated[
        bool, switch("--elements", "Leave out only a collection's matching elements.", Section.FILTERS)
    ] = False,
    on_unsearched: Annotated[
        OnUnsearched | None,
        option(
            None, "What to do with a value that cannot be searched. Default: fail.", section=Section.FILTERS
        ),
    ] = None,
    ignore_case: IgnoreCase = False,
    fixed: Fixed = False,
    no_decode: NoDecode = False,
) -> "Exclusion | None":
    dependent = {
        "--elements": elements,
        "--on-unsearched": on_unsearched,
        "--ignore-case": ignore_case,
        "--fixed-strings": fixed,
        "--no-decode": no_decode,
    }
    for flag, value in dependent.items():
        require_with(flag, value, "--exclude-value", exclude_value)
    if not exclude_value:
        return None
    from rdbtool.convert.exclusion import Exclusion

    pattern = pattern_of(exclude_value, is_fixed=fixed, ignores_case=ignore_case)
    return Exclusion(pattern, elements, not no_decode, on_unsearched or OnUnsearched.FAIL)
