from rdbkit.rdb.read._records import Record

def restore_commands(
    records: list[Record], version: int, replaces: bool, limit: int
) -> tuple[bytes, list[Record], list[Record]]: ...
