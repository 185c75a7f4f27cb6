"""Says what went wrong with a load."""

from rdbkit.errors import Finding, Refused
from rdbkit.text import counted
from rdbtool.convert.choices import OnExisting
from rdbtool.load.delivery import Outcome


class Rejected(Finding):
    kind = "rejected"


class Evicted(Finding):
    kind = "evicted"


class Full(Finding):
    kind = "full"


class InTheWay(Refused):
    kind = "conflicts"
    hint = "Nothing was written."
    remedy = "existing_keys"


def problem_after(outcome: Outcome, planned_keys: int, policy: OnExisting, name: str) -> Finding | None:
    evicted = counted(outcome.evicted, "key")
    if outcome.is_stopped:
        kind: type[Finding]
        if outcome.is_out_of_memory:
            kind, cause = Rejected, "the server is out of memory"
        elif outcome.evicted:
            kind, cause = Evicted, f"the server evicted {evicted}"
        else:
            kind, cause = Full, "the server is about to reach maxmemory"
        extent = f"the load was stopped with {outcome.keys:,} of {counted(planned_keys, 'key')} written"
        return kind(f"{cause}, so {extent}", path=name, hint="Raise maxmemory.", remedy="finish_load")
    if refused := len(outcome.errors) + (len(outcome.conflicts) if policy is OnExisting.FAIL else 0):
        return Rejected(f"the server refused {refused:,} of the keys; the others are written", path=name)
    if outcome.evicted:
        return Evicted(f"all keys were written, but the server evicted {evicted} meanwhile", path=name)
    return None
