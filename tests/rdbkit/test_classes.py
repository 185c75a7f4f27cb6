"""Checks that our dataclasses behave as the standard ones do."""

import copy
import dataclasses
import inspect
import pickle
from typing import ClassVar

import pytest

import rdbkit
from rdbkit import classes


def observed(module, options):
    @module.dataclass(**options)
    class Base:
        kind: ClassVar[str] = "base"
        name: str
        secret: bytes = module.field(default=b"", kw_only=True, repr=False, metadata={"flags": ("--a",)})

    @module.dataclass(**options)
    class Derived(Base):
        size: int = 3
        tags: list[str] = module.field(default_factory=list, hash=False)
        note: str = module.field(default="", compare=False)
        twice: int = module.field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "twice", 2 * self.size)

    def outcome(action):
        try:
            return action()
        except (TypeError, AttributeError) as error:
            return type(error)

    first, second = Derived("a", secret=b"s"), Derived("a", 3, [], "other", secret=b"s")
    actions = [
        lambda: (repr(first), first.tags is second.tags, Derived.__match_args__, hasattr(first, "__dict__")),
        lambda: (first == second, first == Derived("a"), first == Base("a"), first != Derived("b")),
        lambda: hash(first) == hash(Derived("a", tags=["x"], secret=b"s")),
        lambda: [(each.name, each.kind) for each in inspect.signature(Derived).parameters.values()],
        lambda: repr(copy.deepcopy(first)),
        lambda: Derived(),
        lambda: Derived("a", unknown=1),
        lambda: module.asdict(Base([Base("inner"), {"k": (Base(1),)}])),
        lambda: [module.is_dataclass(each) for each in (first, Derived, 1)],
    ]
    for functions in (module, dataclasses):
        actions += [
            lambda functions=functions: repr(functions.replace(first, size=5)),
            lambda functions=functions: functions.asdict(first),
            lambda functions=functions: [
                (each.name, each.type, each.kw_only, dict(each.metadata)) for each in functions.fields(first)
            ],
        ]
    return [*map(outcome, [*actions, lambda: setattr(first, "size", 4), lambda: delattr(first, "name")])]


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("eq", [False, True])
def test_they_behave_like_the_standard_ones(eq, frozen, slots):
    options = {"eq": eq, "frozen": frozen, "slots": slots}
    assert observed(classes, options) == observed(dataclasses, options)


def test_a_program_can_pickle_and_extend_a_value():
    @dataclasses.dataclass(frozen=True)
    class Labelled(rdbkit.Function):
        label: str = ""

    for value in (rdbkit.Function(b"code"), rdbkit.Group(b"g", rdbkit.StreamId(1, 2))):
        assert pickle.loads(pickle.dumps(value)) == value
    assert classes.asdict(classes.replace(Labelled(b"code"), label="x")) == {"source": b"code", "label": "x"}
