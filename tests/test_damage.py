"""Runs a small part of the damage benchmark."""

import random

import pytest

from tests.support import damage
from tests.support.servers import REDIS_7_4, running

TRIALS = 4


@pytest.fixture(scope="module", params=damage.SUBJECTS)
def subject(request):
    return damage.Subject(request.param)


@pytest.mark.parametrize("kind", damage.DAMAGES)
def test_seeded_damage(subject, kind):
    spoil, holes = damage.DAMAGES[kind]
    for seed in range(TRIALS):
        damaged = spoil(subject.original, random.Random(seed))
        output, _ = subject.repair(damaged)
        if kind in ("a bit", "a byte") and subject.has_checksums:
            assert output == subject.original
        else:
            score = subject.judge.score(damaged, output)
            assert (score.invented, score.missed <= 15 * holes) == (0, True), seed
    with running(REDIS_7_4, **subject.settings(output)) as server:
        assert server("DBSIZE") > 0
