"""Tells the user if a source may lack keys or values that its server had."""

from rdbkit.rdb.read.facts import Facts
from rdbtool.common.notices import notify


def warn_of_missing_data(facts: Facts) -> None:
    for loss in facts.uncarried.losses:
        notify(f"The source was not read whole: {loss}")
