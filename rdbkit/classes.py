"""Declares dataclasses at almost no cost to start-up.

The standard module imports `inspect`, and compiles up to six methods for each class as it is declared. That
would be a third of a short command's time. This has the part of its interface that the project uses. To other
programs and to the standard module's functions, the classes are ordinary dataclasses.
"""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, get_origin

__all__ = ["asdict", "dataclass", "field", "fields", "is_dataclass", "replace"]

_MISSING: Any = object()


class _Field(NamedTuple):
    name: str = ""
    type: Any = None
    default: Any = _MISSING
    default_factory: Any = _MISSING
    init: bool = True
    repr: bool = True
    compare: bool = True
    hash: bool | None = None
    kw_only: bool = False
    metadata: Mapping[str, Any] = {}


class _Deferred:
    """Stands for an attribute of a class until its first use."""

    def __init__(self, cls: type, name: str, make: Callable[[], Any]) -> None:
        self._cls, self._name, self._make = cls, name, make

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        setattr(self._cls, self._name, made := self._make())
        return made.__get__(instance, owner) if hasattr(made, "__get__") else made


def _declare(
    cls: Any, *, init: bool = True, eq: bool = True, frozen: bool = False, slots: bool = False
) -> Any:
    inherited = {each.name: each for base in cls.__mro__[:0:-1] for each in vars(base).get("_declared", ())}
    own = {name: _own_field(cls, name, kind) for name, kind in cls.__annotations__.items() if _is_field(kind)}
    if slots:
        left_out = {*own, "__dict__", "__weakref__"}
        members = {name: member for name, member in vars(cls).items() if name not in left_out}
        members |= {"__slots__": tuple(own), "__qualname__": cls.__qualname__}
        cls = type(cls)(cls.__name__, cls.__bases__, members)
    cls._declared = declared = tuple((inherited | own).values())
    added: dict[str, object] = {
        "__match_args__": tuple(each.name for each in declared if each.init and not each.kw_only),
        "__repr__": _described,
        "__replace__": _replace,
    }
    for name in ("__dataclass_fields__", "__dataclass_params__"):
        added[name] = _Deferred(cls, name, partial(_of_standard_twin, cls, name, eq=eq, frozen=frozen))
    if init:
        added["__init__"] = _Deferred(cls, "__init__", partial(_initialiser, cls, frozen))
    if eq:
        added |= _comparisons(declared, frozen)
    if frozen:
        added |= {"__setattr__": _refuse_change, "__delattr__": _refuse_change}
    if frozen and slots:  # Without these, copying and unpickling would assign to the fields.
        added |= {"__getstate__": _get_state, "__setstate__": _set_state}
    for name, member in added.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, member)
    return cls


def _is_field(annotation: object) -> bool:
    return annotation is not ClassVar and get_origin(annotation) is not ClassVar


def _own_field(cls: type, name: str, annotation: object) -> _Field:
    """Leaves only the default, if there is one, as the attribute of the class."""
    if not isinstance(given := getattr(cls, name, _MISSING), _Field):
        return _Field(name, annotation, given)
    if given.default is _MISSING:
        delattr(cls, name)
    else:
        setattr(cls, name, given.default)
    return given._replace(name=name, type=annotation)


def _initialiser(cls: Any, frozen: bool) -> Any:
    scope: dict[str, Any] = {"__name__": cls.__module__, "_MISSING": _MISSING, "_set": object.__setattr__}
    positional, named, lines = ["self"], list[str](), []
    for each in cls._declared:
        name = parameter = value = each.name
        scope |= {f"_default_{name}": each.default, f"_make_{name}": each.default_factory}
        if each.default_factory is not _MISSING:
            parameter = f"{name}=_MISSING"
            value = f"_make_{name}() if {name} is _MISSING else {name}" if each.init else f"_make_{name}()"
        elif each.default is not _MISSING:
            parameter, value = f"{name}=_default_{name}", name if each.init else f"_default_{name}"
        elif not each.init:
            continue
        if each.init:
            (named if each.kw_only else positional).append(parameter)
        lines.append(f"_set(self, {name!r}, {value})" if frozen else f"self.{name} = {value}")
    lines.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    parameters = [*positional, "*", *named] if named else positional
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines)}", scope)
    made = scope["__init__"]
    made.__qualname__ = f"{cls.__qualname__}.__init__"
    made.__annotations__ = {each.name: each.type for each in cls._declared if each.init}
    return made


def _comparisons(declared: tuple[_Field, ...], frozen: bool) -> dict[str, object]:
    key = attrgetter("__class__", *(each.name for each in declared if each.compare))
    hashed = attrgetter(
        "__class__", *(each.name for each in declared if each.compare and each.hash is not False)
    )

    def equals(self: object, other: object) -> Any:
        return key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented

    return {"__eq__": equals, "__hash__": (lambda self: hash(hashed(self))) if frozen else None}


def _described(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in self._declared if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _fields(subject: Any) -> Any:
    if "_declared" in vars(subject if isinstance(subject, type) else type(subject)):
        return subject._declared
    import dataclasses

    return dataclasses.fields(subject)


def _is_dataclass(subject: object) -> bool:
    return hasattr(subject, "_declared") or hasattr(subject, "__dataclass_fields__")


def _as_plain(value: Any) -> Any:
    if _is_dataclass(value):
        return {each.name: _as_plain(getattr(value, each.name)) for each in _fields(value)}
    if type(value) in (list, tuple):
        return type(value)(map(_as_plain, value))
    return {name: _as_plain(item) for name, item in value.items()} if isinstance(value, dict) else value


def _replace(original: Any, /, **changes: object) -> Any:
    kept = {each.name: getattr(original, each.name) for each in _fields(original) if each.init}
    return type(original)(**kept | changes)


def _refuse_change(self: object, name: str, *_: object) -> NoReturn:
    import dataclasses

    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


def _get_state(self: Any) -> list[object]:
    return [getattr(self, each.name) for each in self._declared]


def _set_state(self: Any, state: list[object]) -> None:
    for each, value in zip(self._declared, state, strict=True):
        object.__setattr__(self, each.name, value)


def _of_standard_twin(cls: Any, attribute: str, **options: Any) -> object:
    import dataclasses

    def standard(each: _Field) -> tuple[str, Any, Any]:
        given = {name: value for name, value in each._asdict().items() if value is not _MISSING}
        return given.pop("name"), given.pop("type"), dataclasses.field(**given)

    return getattr(
        dataclasses.make_dataclass(cls.__name__, map(standard, cls._declared), **options), attribute
    )


if TYPE_CHECKING:
    from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
else:
    asdict, field, fields, is_dataclass, replace = _as_plain, _Field, _fields, _is_dataclass, _replace

    def dataclass(cls=None, /, **options):
        return partial(_declare, **options) if cls is None else _declare(cls, **options)
