from rdbkit.rdb.grammar._visitor import Visitor

SECRET_BYTES: int

class Digester(Visitor): ...
