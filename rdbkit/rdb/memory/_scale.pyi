from rdbkit.rdb.memory._weigher import Weigher
from rdbkit.rdb.read._packed import Packed

class Scale(Weigher):
    memory: int
    reported: int
    def weigh_packed(self, key: bytes, packed: Packed, expires: bool) -> None: ...
