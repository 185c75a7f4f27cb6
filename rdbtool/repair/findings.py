"""Decides whether the loss of a repair is acceptable, for a dump or an AOF."""

from rdbkit.errors import Finding, Refused
from rdbkit.text import counted


class Lossy(Finding):
    kind = "loss"


class BeyondLimit(Refused):
    kind = "max_loss"
    hint = "Nothing was written. Look for a sound copy first."
    remedy = "accept_loss"


def refusal_of(limit: int | None, lost_bytes: int | None, path: str) -> BeyondLimit | None:
    if limit is None or (lost_bytes is not None and lost_bytes <= limit):
        return None
    loss = (
        "the loss cannot be measured"
        if lost_bytes is None
        else f"{counted(lost_bytes, 'byte')} would be lost"
    )
    return BeyondLimit(f"{loss}, and the limit is {counted(limit, 'byte')}", path=path)


def finding_of(outcome: str, path: str, *, is_written: bool = True) -> Lossy | None:
    causes = {
        "salvaged": "some of the data is lost",
        "probable": "in a file this large, the fix could be a coincidence",
    }
    if outcome not in causes:
        return None
    return Lossy(f"{causes[outcome]}; the output is written" if is_written else causes[outcome], path=path)
