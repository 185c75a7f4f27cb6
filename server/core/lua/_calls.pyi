from typing import Any

class Line:
    guest: Any
    ran_out_of_memory: bool
    def install(self, address: int) -> None: ...
