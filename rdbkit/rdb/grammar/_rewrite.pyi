from rdbkit.kernels._buffer import Spilled
from rdbkit.rdb.dialects import PlainForms
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Encoding

class Rewriter:
    encoding: Encoding
    def __init__(
        self, cursor: Cursor, templates: dict[int, tuple[bytes, ...]], forms: PlainForms
    ) -> None: ...
    def rewritten(self, stored: Encoding) -> bytes | Spilled: ...
