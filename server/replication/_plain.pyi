from collections.abc import Mapping

from rdbkit.protocol._requests import RequestParser
from server.core.engine import Engine
from server.core.session import Session

def run_plain(
    requests: RequestParser, steps: Mapping[bytes, object], engine: Engine, session: Session, applier: object
) -> list[bytes] | None: ...
