from rdbkit.aof._scan import Scanner
from server.core.engine import Engine
from server.core.session import Session

def run_commands(scanner: Scanner, engine: Engine, session: Session, replay: object) -> None: ...
