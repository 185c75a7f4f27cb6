from typing import Any

class Line:
    guest: Any
    def install(self, address: int) -> None: ...
