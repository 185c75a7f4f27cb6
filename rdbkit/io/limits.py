"""Defines the errors for input that is past a size limit. The readers define the limits themselves."""

from rdbkit.errors import Truncated, Unsupported


def limit_text(limit_bytes: int) -> str:
    gibibytes, rest = divmod(limit_bytes, 1 << 30)
    return f"{limit_bytes:,} bytes" if rest else f"{gibibytes} GiB"


def past_the_limit(size: int, limit: int) -> str:
    return f"a length claims {size:,} bytes, past the limit of {limit_text(limit)} for one string"


class StringTooLong(Unsupported):
    """A string is past the limit, and nothing shows that its length is damaged."""

    hint = "Unless the server's proto-max-bulk-len was raised that far, the file is damaged."

    def __init__(
        self,
        size: int,
        limit: int,
        *,
        path: str | None = None,
        offset: int | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(past_the_limit(size, limit), path=path, offset=offset, hint=hint)


class LengthPastTheEnd(Truncated):
    """A length in an AOF is past the limit and past the end of the file. A repair treats it as damage."""

    def __init__(self, size: int, limit: int) -> None:
        super().__init__(past_the_limit(size, limit))
        self.size, self.limit = size, limit
