from server.core.replies import Reply

class Result:
    resp3: bool
    bytes_left: int
    def install(self, address: int) -> None: ...
    def take(self) -> Reply: ...
