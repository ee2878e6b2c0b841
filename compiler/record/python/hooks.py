"""All that rewritten code calls. `rewriting` says where."""

import operator
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from adjoin.compiler.record import operations
from adjoin.compiler.record.operations import NUMBERS
from adjoin.compiler.record.python.attributes import attribute as attribute
from adjoin.compiler.record.python.attributes import method as method
from adjoin.compiler.record.python.attributes import set_attribute
from adjoin.compiler.record.python.calls import MISSING, bound, lookup, special, unknown
from adjoin.compiler.record.python.calls import callee as callee
from adjoin.compiler.record.python.iteration import each_unpacked as each_unpacked
from adjoin.compiler.record.python.iteration import iterate as iterate
from adjoin.compiler.record.python.iteration import mapping as mapping
from adjoin.compiler.record.python.iteration import repeated as repeated
from adjoin.compiler.record.python.iteration import unpacked as unpacked
from adjoin.compiler.record.python.operators import BINARY, IN_PLACE, UNARY, contains, hashed, note_key
from adjoin.compiler.record.python.operators import chosen as chosen
from adjoin.compiler.record.python.operators import tested as tested
from adjoin.compiler.record.python.reach import is_library_class, reachable, reaches
from adjoin.compiler.record.registry import handles, unread
from adjoin.compiler.record.state import ACTIVE

globals().update(BINARY, **UNARY, **{f"i{name}": hook for name, hook in IN_PLACE.items()})
and_, or_ = BINARY["and"], BINARY["or"]
ndarray = np.ndarray


def is_in(value: Any, container: Any) -> bool:
    return contains(container, value)


def is_not_in(value: Any, container: Any) -> bool:
    return not contains(container, value)


class Link:
    """An operand in a chain of operators, or the old value in an augmented assignment."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def then(self, hook: Any, operand: Any) -> "Link":
        return Link(hook(self.value, operand))

    def __contains__(self, other: "Link") -> bool:
        return contains(self.value, other.value)


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Link, f"__{_name}__", lambda self, other, hook=BINARY[_name]: hook(self.value, other.value))
for _name, _hook in IN_PLACE.items():
    setattr(Link, f"__i{_name}__", lambda self, operand, hook=_hook: hook(self.value, operand))


class _Key:
    def __getitem__(self, key: Any) -> Any:
        return key


KEY = _Key()


def as_index(value: Any) -> Any:
    own = special(value, "__index__")
    return own() if own else value


@handles(operator.getitem)
def item(owner: Any, key: Any, /) -> Any:
    cls = type(owner)
    if cls is list or cls is tuple:
        return owner[key if type(key) is int or type(key) is slice else as_index(key)]
    if cls is ndarray:
        return operations.item(ACTIVE.tape, owner, key)
    if cls is dict and (type(key) is int or type(key) is str and not ACTIVE.tape.holders):
        return owner[key]
    member = lookup(cls, "__getitem__")
    return owner[key] if member is MISSING else bound(member, owner)(key)


@handles(operator.setitem)
def set_item(owner: Any, key: Any, value: Any, /) -> None:
    cls = type(owner)
    if cls is ndarray and owner.dtype.kind in "fc":
        if type(value) in NUMBERS or type(value) is ndarray and value.dtype.kind in "fc":
            return operations.assign(ACTIVE.tape, owner, key, value)
    elif cls is list and type(key) is int or cls is dict and type(key) in (str, int):
        owner[key] = value
        return None
    member = lookup(cls, "__setitem__")
    operator.setitem(owner, key, value) if member is MISSING else bound(member, owner)(key, value)
    return None


class Items:
    """Stands for the owner in a target. Only an augmented assignment reads from it."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, key: Any) -> Link:
        return Link(item(self.owner, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(self.owner, key, value)

    def __delitem__(self, key: Any) -> None:
        member = lookup(type(self.owner), "__delitem__")
        operator.delitem(self.owner, key) if member is MISSING else bound(member, self.owner)(key)


class _Members(tuple[Any]):
    """Likewise for attributes. It holds the owner as an item, since any name may be asked for."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Link:
        return Link(attribute(self[0], name))

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(self[0], name, value)

    def __delattr__(self, name: str) -> None:
        bound(lookup(type(self[0]), "__delattr__"), self[0])(name)


def members(owner: Any) -> _Members:
    return _Members((owner,))


class _Manager:
    def __init__(self, enter: Any, leave: Any, pattern: Any) -> None:
        self.enter, self.leave, self.pattern = enter, leave, pattern

    def __enter__(self) -> Any:
        return self.enter() if self.pattern is None else unpacked(self.enter(), self.pattern)

    @unread
    def __exit__(self, *error: Any) -> Any:
        return self.leave(*error)


def managed(manager: Any, pattern: Any = None) -> Any:
    enter, leave = lookup(type(manager), "__enter__"), lookup(type(manager), "__exit__")
    if enter is MISSING or leave is MISSING:
        return manager
    return _Manager(bound(enter, manager), bound(leave, manager), pattern)


def keyed(key: Any) -> Any:
    """A key of a new dict, which may turn out to be another."""
    note_key(hashed(key))
    return key


def set_of(items: Iterable[Any]) -> Any:
    return callee(set)(items)


def matched(subject: Any) -> Any:
    """Patterns compare numbers, and read attributes and items from C."""
    tape = ACTIVE.tape
    if type(subject) not in (str, int) and reaches(tape, subject):
        for each in reachable([subject]):
            if id(each) in tape.numbers:
                tape.edges.note_always(tape)
            elif not is_library_class(type(each)) and _computes(type(each)):
                reason = f"`match` may run the properties or special methods of a {type(each).__name__} unseen"
                tape.refuse(reason, "Test it with `if` and `isinstance`.")
    return subject


def _computes(cls: type) -> bool:
    members = (pair for base in cls.__mro__ if not is_library_class(base) for pair in vars(base).items())
    special = "__getattr__", "__getattribute__", "__getitem__", "__iter__", "get"
    return any(name in special or _is_computed(member) for name, member in members)


def _is_computed(member: Any) -> bool:
    return isinstance(member, property) or hasattr(lookup(type(member), "__get__"), "__code__")


def formatted(template: str, *values: Any) -> Any:
    return callee(str.format)(template, *values)


def joined(*texts: str) -> Any:
    return callee(str.join)("", texts)


class ClassMaker:
    """Takes the place of a class statement's metaclass, which C code calls. It is given the statement's keywords."""

    def __init__(self, /, metaclass: Any = type, **options: Any) -> None:
        self.metaclass, self.options = metaclass, options

    def __prepare__(self, name: str, bases: tuple[type, ...]) -> Any:
        self.metaclass, members, _ = types.prepare_class(name, bases, {"metaclass": self.metaclass, **self.options})
        return members

    def __call__(self, name: str, bases: tuple[type, ...], members: Any) -> Any:
        make = self.metaclass
        if reaches(ACTIVE.tape, members, self.options):
            make = unknown(make, "it makes a class, and what its hooks compute is not recorded")
        return make(name, bases, members, **self.options)


def raised(error: Any) -> Any:
    """`raise` would call a class from C."""
    return callee(error)() if isinstance(error, type) and issubclass(error, BaseException) else error
