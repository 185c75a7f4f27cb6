import math
import random
import sys
from bisect import bisect_left, insort

import pytest

from server.core.types._order import Order


@pytest.mark.parametrize("scores", [[0.0], [-math.inf, -0.0, 0.0, 1.5, math.inf], range(5000)])
def test_it_behaves_as_a_sorted_list_while_growing_and_shrinking(scores):
    chance, order, model = random.Random(21), Order(), []
    for adding in (0.9, 0.1, 0.7, 0.0):
        for _ in range(6000):
            entry = (float(chance.choice(scores)), chance.randbytes(chance.randrange(4)))
            rank = bisect_left(model, entry)
            assert order.rank(*entry) == rank
            assert order.between(rank, rank + 3) == model[rank : rank + 3]
            if chance.random() < adding:
                if model[rank : rank + 1] != [entry]:
                    order.add(*entry)
                    insort(model, entry)
            elif model:
                score, member = model.pop(chance.choice([0, -1, chance.randrange(len(model))]))
                assert order.remove(score, bytes(bytearray(member))) is member
        assert len(order) == len(model)
        assert order.between(0, len(model) + 1) == model
    assert not model


def test_what_is_not_there_is_an_error():
    for order in (Order(), Order([(1.0, b"b")])):
        for entry in ((1.0, b"a"), (1.0, b"c"), (2.0, b"b")):
            with pytest.raises(KeyError):
                order.remove(*entry)
        with pytest.raises(IndexError):
            order[len(order)]


def test_it_keeps_no_references():
    member = random.randbytes(9)
    before = sys.getrefcount(member)
    order = Order((score, member) for score in range(1000))
    for score in range(300):
        order.remove(score, member)
    assert sys.getrefcount(member) == before + 700
    del order
    assert sys.getrefcount(member) == before
