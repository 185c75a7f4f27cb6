"""The server resolves the paths that it has claimed only when that can have a new result."""

import pytest

from rdbkit.errors import Refused
from rdbkit.io.locks import Claims
from server.config.settings import read_settings
from server.core.engine import Engine
from server.persistence.manager import Persistence


def claim_as_another_process(path):
    with Claims("it is in use", "") as claims:
        claims.claim(path)


def test_a_save_is_followed_by_one_release_and_idle_ticks_by_none(tmp_path, monkeypatch):
    looks, keep_only = [], Claims.keep_only
    monkeypatch.setattr(Claims, "keep_only", lambda *arguments: looks.append(keep_only(*arguments)))
    settings = read_settings(["--dir", str(tmp_path), "--save", ""])
    persistence = Persistence(Engine(), settings, lambda: None, lambda: None)
    persistence.dump.save()
    with pytest.raises(Refused):
        claim_as_another_process(persistence.dump.path)
    for _ in range(10):
        persistence.tick()
    assert len(looks) == 1
    claim_as_another_process(persistence.dump.path)
