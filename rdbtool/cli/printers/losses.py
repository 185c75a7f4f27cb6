"""Prints the data that a target cannot hold."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rdbkit.rdb.losses import Loss, WouldLose
from rdbkit.text import to_text
from rdbtool.cli.framework.exits import fail
from rdbtool.cli.framework.printing import warn, warn_all


@contextmanager
def refusing_losses(*, as_json: bool) -> Iterator[None]:
    try:
        yield
    except WouldLose as refusal:
        for loss in refusal.losses:
            warn(f"would lose: {loss}")
        if not (refusal.hint or refusal.remedy):
            refusal.hint = _ways_out(refusal.losses)
        fail(refusal, as_json=as_json, fields={"keys": 0, "losses": [*map(loss_json, refusal.losses)]})


def _ways_out(losses: Sequence[Loss]) -> str:
    kinds = {loss.kind for loss in losses}
    if "missing_slots" in kinds:
        return "Add the missing shard, name the slots that you want with --slots, or add --allow-loss."
    if "rejected_commands" in kinds:
        return "Give the --server and the --config of the server that wrote the AOF, or add --allow-loss."
    if kinds == {"series_rules"}:
        return (
            "A rule needs both of its series in one output, under the names that it knows. Rename them with "
            "--rename-prefix, give them one hash tag, or add --allow-loss."
        )
    if kinds == {"member_ttls"}:
        return "Leave those keys out with --exclude, or add --allow-loss."
    hint = "Choose another --target, leave those keys out with --exclude, or add --allow-loss."
    if "module_version" in kinds:
        hint += " If the server's module is newer than usual, add --with-module NAME:VERSION."
    elif any(loss.module for loss in losses):
        hint += " For a module, add --with-module NAME if the server has it, or else --drop-module NAME."
    if any(loss.module == "ReJSON-RL" for loss in losses):
        hint += " --json-as-string keeps JSON documents as strings."
    return hint


def loss_json(loss: Loss) -> dict[str, object]:
    samples = [to_text(name) for name in loss.samples]
    return {
        "kind": loss.kind,
        "module": loss.module,
        "count": loss.count,
        "samples": samples,
        "message": str(loss),
    }


def tell_losses(losses: Iterable[Loss]) -> None:
    warn_all(f"lost: {loss}" for loss in losses)
