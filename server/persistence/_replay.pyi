from rdbkit.aof._scan import Scanner
from server.core.engine import Engine
from server.core.session import Session
from server.persistence.replay import Replay

def run_commands(scanner: Scanner, engine: Engine, session: Session, replay: Replay) -> None: ...
