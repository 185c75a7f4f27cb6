"""The arguments and flags of the commands that work on a store of backups."""

from typing import Annotated, Any

from rdbtool.backups.retention import PERIODS
from rdbtool.cli.framework.declaring import Section, argument, option

BackupStore = Annotated[str, argument("STORE", "A directory of backups, or an s3://, gs:// or az:// prefix.")]
BackupName = Annotated[str | None, option("NAME", "Take only the backups of this name.", "--name")]
EncryptTo = Annotated[
    list[str] | None,
    option("RECIPIENT", "Encrypt with age to this public key, or to those in this file. Repeatable."),
]


def _rule(text: str) -> Any:
    return option("N", text, section=Section.RETENTION, min=0, show_default=False)


def keep_rules(
    keep_last: Annotated[int, _rule("Keep the N newest backups.")] = 0,
    keep_hourly: Annotated[
        int, _rule("Keep the newest backup of each of the last N hours that have one.")
    ] = 0,
    keep_daily: Annotated[int, _rule("Do the same for N days.")] = 0,
    keep_weekly: Annotated[int, _rule("Do the same for N weeks.")] = 0,
    keep_monthly: Annotated[int, _rule("Do the same for N months.")] = 0,
) -> dict[str, int]:
    return dict(zip(PERIODS, (keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly), strict=True))
