"""Calls that compiled code leaves to the interpreter, because adjoin has no rule for them and needs no derivative.

The compiled code knows some kinds of outcome for each call. Any other ends the run with a Surprise. The decorator then
compiles again and starts anew, taking the outcomes so far from the session's log, so that each call is made just once.
"""

import collections
import contextlib
import contextvars
import functools
import random
import sys
from array import ArrayType
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np

from adjoin.runtime.entry import instance as instance
from adjoin.runtime.errors import AdjoinError, Mismatch, TapeTooLarge
from adjoin.runtime.lending import Loans, is_unchanged
from adjoin.runtime.placement import host_copy, is_array, is_cupy_array
from adjoin.runtime.structures import store

# ("none",), ("number", dtype, weak), ("array" or "cupy", dtype, rank, shared), ("tuple", *kinds),
# ("object", family), ("constant", value), ("callee", module, name), ("end",) of an iteration, or ("unused",).
Kind = tuple[Any, ...]
# The result's kind; the position and kind of each lent array or list that was changed; which were kept.
Outcome = tuple[Kind, tuple[tuple[int, Kind], ...], tuple[int, ...]]
ARRAYS = "array", "cupy"
LONGEST_TUPLE = 16
END = object()
DIGITS = "digits"  # the family of objects that can spell a real number exactly
communicators: dict[int, Any] = {}


class Surprise(AdjoinError):
    def __init__(self, place: str, outcome: Outcome) -> None:
        reason = f"this call gave a kind of result that the code was not written for: {outcome[0]}"
        super().__init__(f"{place.partition(' ')[0]}: {reason}\nEmit it with such an example, or use the decorator.")
        self.place, self.outcome = place, outcome


class Repeated(AdjoinError):
    """A call would be made a second time, if this attempt went on."""

    def __init__(self, place: str) -> None:
        reason = "this line had run in the interpreter when adjoin found that it must leave more of the function there"
        super().__init__(f'{place.partition(" ")[0]}: {reason}.\nUse backend="auto" or "record".')


@dataclass
class Session:
    """One call of a derivative, through all of its attempts."""

    log: list[tuple[str, Outcome, Any]] = field(default_factory=list)
    position: int = 0
    objects: list[Any] = field(default_factory=list)  # what compiled code has only a number for
    loans: Loans = field(default_factory=Loans)
    live: dict[int, Any] = field(default_factory=dict)  # each shared result and its snapshot, by the id of that
    managers: list[Any] = field(default_factory=list)  # that have been entered and not left
    messages: list[tuple[Any, list[Any]]] = field(default_factory=list)  # what each gave, and what it filled in
    delivered: int = 0  # how many of those this attempt has come past
    last: list[Callable[[], object]] = field(default_factory=list)  # what waits for the last attempt to end
    saved: list[tuple[Any, Any]] = field(default_factory=list)  # changes to make if an exception ends it
    unsaved: dict[bool, str] = field(default_factory=dict)  # why those are not all, by whether that outlasts a `save`
    effects: int = 0  # such as prints, that have happened since the last call in the log
    passed: int = 0  # how many of those this attempt has come past
    # What follows lets the decorator give a run up, and record the function instead.
    begun: set[str] = field(default_factory=set)  # the places of the calls that were made, also of one that raised
    has_spoken: bool = False  # whether anything was printed, logged, sent or cleaned up
    is_muted: bool = False  # whether prints and logs are left out
    has_missed: bool = False  # whether any was
    is_shy: bool = False  # whether a run that has done nothing yet stops before a call that has never been made

    def is_at_end(self) -> bool:
        """Whether this attempt has come past all calls in the log."""
        return self.position == len(self.log)

    def is_untouched(self) -> bool:
        return not (self.begun or self.saved or self.has_spoken)

    def drop_clean_ups(self) -> None:
        """Those of an attempt, which the next one makes anew."""
        self.managers = [each for each in self.managers if not isinstance(each, _Deferred)]

    def run(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        self.position, self.delivered, self.passed, token = 0, 0, 0, _session.set(self)
        self.saved, self.unsaved = [], {}
        self.drop_clean_ups()
        try:
            result = function(*args, **keywords)
        except BaseException as error:
            if isinstance(error, TapeTooLarge) and not error.bounded:
                error.session = self
            if not may_restart(error):
                self._end_with(error)
            if isinstance(error, AdjoinError) and self.has_spoken:
                error.follows_effects = True
            raise
        finally:
            _session.reset(token)
        self.loans.check_kept()
        if self.position < len(self.log):
            raise Repeated(self.log[self.position][0])
        for work in self.last:
            work()
        return result

    def _end_with(self, error: BaseException) -> None:
        self.has_spoken |= any(isinstance(each, _Deferred) for each in self.managers)
        for owners, changes in self.saved:
            store(owners, changes)
        for work in self.last:
            work()
        self.managers += [Lost(message) for message in self.unsaved.values() if message]
        self.unwind(error)

    def unwind(self, error: BaseException) -> None:
        """Leave the blocks that are open, innermost first. As in Python, an error on the way takes this one's place."""
        if self.managers:
            try:
                self.managers.pop().__exit__(type(error), error, error.__traceback__)
            except BaseException as later:
                self.unwind(later)
                raise
            self.unwind(error)


_session: contextvars.ContextVar[Session] = contextvars.ContextVar("session")


def may_restart(error: BaseException) -> bool:
    """Whether the call may be made again, and must then find everything as it was."""
    return isinstance(error, (Surprise, Mismatch)) or isinstance(error, TapeTooLarge) and not error.bounded


@contextlib.contextmanager
def writing_back(*pairs: tuple[Any, Any], assign: Callable[[Any, Any], object] | None = None) -> Iterator[None]:
    """Each captured array gets the contents of its copy, also if the function raises. A refusal leaves it alone."""
    restarts = False
    try:
        yield
    except BaseException as error:
        restarts = isinstance(error, AdjoinError)
        raise
    finally:
        for target, copy in () if restarts else pairs:
            if assign is None:
                target[...] = copy
            else:
                assign(target, copy)


def entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """For an emitted file, which cannot be compiled again."""

    @functools.wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        session = Session()
        try:
            return session.run(function, *args, **keywords)
        except Surprise as error:
            session.unwind(error)
            raise

    return run


def afterwards(function: Callable[..., object], *args: Any) -> None:
    """Puts off a change to what the function reads, which a later attempt must find as it was."""
    _session.get().last.append(functools.partial(function, *args))


def save(owners: Sequence[Any], changes: Sequence[Any]) -> None:
    """Arguments for `structures.store`, which is called if an exception ends the run."""
    session = _session.get()
    session.saved.append((owners, changes))
    session.unsaved.pop(False, None)


def unsaved(message: str, outlasts_save: bool) -> None:
    """From here on, an exception would lose changes, and so becomes a refusal. An empty message ends that."""
    _session.get().unsaved[outlasts_save] = message


def is_new() -> bool:
    """Counts an effect, such as a print, and tells whether no earlier attempt has had it."""
    session = _session.get(None)
    if session is None:
        return True
    if not session.is_at_end():
        return False
    session.passed += 1
    if session.passed <= session.effects:
        return False
    session.effects = session.passed
    return is_heard()


def is_heard() -> bool:
    """Whether to print or log what comes next."""
    session = _session.get()
    if session.is_muted:
        session.has_missed = True
        return False
    session.has_spoken = True
    return True


# Arguments


def family(value: Any) -> str:
    """Random generators and logs are known to hand back nothing that they were given, and C code to write to it."""
    for cls in (np.random.Generator, np.random.RandomState, random.Random):
        if isinstance(value, cls):
            return cls.__name__
    packages = {str(cls.__module__).partition(".")[0] for cls in type(value).__mro__}
    if packages & {"ctypes", "_ctypes", "cffi", "_cffi_backend", "mpi4py"} or type(value).__name__ == "fortran":
        return "native"
    return "log" if packages & {"logging", "loguru", "tqdm"} else ""


def hold(value: Any) -> int:
    objects = _session.get().objects
    objects.append(value)
    return len(objects) - 1


def argument(value: Any, path: str, cls: str) -> int:
    if type(value).__name__ != cls or _is_numeric(value):
        raise Mismatch(f"this derivative was written for {path} being a {cls} that it does not look into")
    return hold(value)


def held(number: int) -> Any:
    return communicators[number] if number < 0 else _session.get().objects[int(number)]


def is_of_mpi(value: Any, *classes: str) -> bool:
    """Whether this is an instance of one of these classes of mpi4py, which need not have been imported."""
    return any(cls.__module__ == "mpi4py.MPI" and cls.__name__ in classes for cls in type(value).__mro__)


def is_communicator(value: Any) -> bool:
    """A subclass may have methods of its own, so it is none."""
    return type(value).__module__ == "mpi4py.MPI" and is_of_mpi(value, "Intracomm")


def has_other_ranks() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return bool(mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1)


def communicator(value: Any, path: str) -> int:
    """A number for it that needs no session. MPI uses its own numbers again, so they do not pile up."""
    if not is_communicator(value):
        raise Mismatch(f"this derivative was written for {path} being a communicator")
    communicators[handle := -1 - value.py2f() % 2**32] = value
    return int(handle)


def once(message: Callable[[], Any], *filled: Any) -> Any:
    """Send or receive, unless an earlier attempt has."""
    session = _session.get()
    if session.delivered == len(session.messages):
        session.has_spoken = True
        session.messages.append((message(), [array.copy() for array in filled]))
    result, contents = session.messages[session.delivered]
    session.delivered += 1
    for array, numbers in zip(filled, contents):
        array[...] = numbers
    return result


def lend(
    value: Any, watched: bool = True, name: Hashable = None, order: Any = "K", swapped: bool = False, cupy: bool = False
) -> Any:
    """An array is compiled code's own memory, and a list, a dict or an instance was made just for this call.

    One that compiled code cannot reach again need not be `watched`, and the call is welcome to keep it. For one
    `name`, all calls get the same object. `order` and `swapped` say how NumPy would have an array in memory.
    With `cupy`, the call gets one of CuPy's arrays.
    """
    loans = _session.get().loans
    if isinstance(value, np.ndarray):
        return loans.array(value, watched, name, order, swapped, cupy)
    return loans.structure(value, watched, name)


def lent(position: int) -> Any:
    """What this call has been lent already."""
    return _session.get().loans.lent[position].copy


def known_as(name: Hashable, originals: Mapping[Hashable, Any], copy: Any = None) -> Any:
    """What to look for in a container: an object from outside itself, unless a call has kept a copy of it."""
    loans = _session.get().loans
    is_kept = name in loans.stand_ins and id(loans.stand_ins[name]) in loans.kept
    return loans.stand_ins[name] if is_kept else originals.get(name, copy)


@functools.cache
def maker(source: str) -> Any:
    """What makes a function that was defined in compiled code, from the variables that it reads."""
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    return namespace["make"]


def enter(manager: Any) -> Any:
    value = manager.__enter__()
    _session.get().managers.append(manager)
    return value


def leave(manager: Any) -> None:
    _session.get().managers.remove(manager)
    manager.__exit__(None, None, None)


def defer(manager: Any) -> None:
    """Its `__exit__` is called if an exception ends the run before `dismiss`."""
    _session.get().managers.append(_Deferred(manager))


def dismiss() -> None:
    managers = _session.get().managers
    managers.remove(next(each for each in reversed(managers) if isinstance(each, _Deferred)))


class _Deferred:
    """Unlike the managers that the interpreter enters, it is made anew by each attempt."""

    def __init__(self, manager: Any) -> None:
        self.__exit__ = manager.__exit__


@dataclass
class Finally:
    """`source` defines `clean_up`, a function of the `values`."""

    source: str
    globals: dict[str, Any]
    values: tuple[Any, ...]

    def __exit__(self, *error: Any) -> None:
        defined: dict[str, Any] = {}
        exec(self.source, self.globals, defined)
        defined["clean_up"](*self.values)


@dataclass
class Lost:
    """A clean-up that the interpreter cannot run."""

    message: str

    def __exit__(self, kind: Any, error: BaseException, traceback: Any) -> None:
        if isinstance(error, Exception) and not isinstance(error, AdjoinError):
            raise AdjoinError(self.message) from error
        error.add_note(self.message)


def attribute(owner: Any, name: str) -> Any:
    """As `getattr`, but that the fields of NumPy's records are attributes too, as they are in Numba."""
    is_field = isinstance(owner, (np.ndarray, np.void)) and name in (owner.dtype.names or ())
    return owner[name] if is_field and not hasattr(owner, name) else getattr(owner, name)


def advance(iterator: Iterator[Any]) -> Any:
    return next(iterator, END)


# The call


def call(
    place: str,
    outcomes: Sequence[Outcome],
    work: Callable[[], Any],
    pure: bool = False,
    caught: Any = (),
    related: Mapping[int, Any] | None = None,
    exact: bool = False,
) -> Any:
    """Gives a token for `fill`, which of the outcomes it was, and then the extents and the numbers of each outcome.

    A `pure` call may be made again. `caught` has the exceptions that the user's code has handlers for. `related` has
    the arrays that may overlap, by their positions among what is lent. `exact` kinds also tell of an integer's
    width, of byte order, and of objects that can spell a number.
    """
    session, wanted = _session.get(), outcomes[0][0][0] if outcomes else ""
    if pure or session.is_at_end():
        if not pure:
            if not outcomes and session.is_shy and session.is_untouched():
                raise Mismatch("this derivative was written for runs that do not make this call")
            session.begun.add(place)
        try:
            session.loans.begin(related or {})
            outcome, values = _observed(session, place, work, wanted, exact)
        except caught as error:
            reason = f"this raised {type(error).__name__}, and a handler that is decided at run time is not supported"
            raise AdjoinError(f"{place.partition(' ')[0]}: {reason}.\nTest for the condition with `if`.") from error
        if not pure:
            session.log.append((place, outcome, values))
            session.effects = session.passed = 0
    else:
        logged, outcome, values = session.log[session.position]
        if logged != place:
            raise Repeated(logged)
    session.position += not pure
    if outcome not in outcomes:
        raise Surprise(place, outcome)
    arrays, extents, numbers = list[Any](), list[int](), list[Any]()
    for each in outcomes:
        for kind, value in zip(kinds_of(each), values if each == outcome else [None] * (1 + len(each[1]))):
            for leaf, part in _leaves(kind, value):
                if leaf[0] in ARRAYS:
                    arrays.append(part)
                    extents += np.shape(part) if each == outcome else [0] * leaf[2]
                elif leaf[0] == "number":
                    numbers.append(np.dtype(leaf[1]).type(0 if part is None else part))
                else:
                    numbers.append(hold(part) if each == outcome else 0)
    return np.float64(hold(arrays) if arrays else 0), outcomes.index(outcome), *extents, *numbers


def fill(token: float, position: int, out: Any) -> None:
    array = held(int(token))[position]
    if np.shape(array) != out.shape:
        raise AdjoinError("a rule's result has different shapes for the directions of a batch")
    out[...] = array


def verify(token: float, position: int, message: str) -> None:
    """Compiled code is going to read its copy of a shared array, which the last call may have changed."""
    session, snapshot = _session.get(), held(int(token))[position]
    if session.is_at_end() and not is_unchanged(session.live[id(snapshot)][0], snapshot):
        raise AdjoinError(message)


def kinds_of(outcome: Outcome) -> list[Kind]:
    return [outcome[0], *(kind for _, kind in outcome[1])]


def _leaves(kind: Kind, value: Any) -> Iterator[tuple[Kind, Any]]:
    if kind[0] == "tuple":
        for position, each in enumerate(kind[1:]):
            yield from _leaves(each, None if value is None else value[position])
    elif kind[0] in (*ARRAYS, "number", "object"):
        yield kind, value


def _observed(
    session: Session, place: str, work: Callable[[], Any], wanted: str, exact: bool
) -> tuple[Outcome, list[Any]]:
    results, line = [work()], place.partition(" ")[0]
    held_on = session.loans.held_on()
    kept = session.loans.keep(held_on, line)
    finals = {position: _changed(copy, line) for position, copy in session.loans.changed(line)}
    if wanted in ("unused", "constant"):
        kind = ("unused",) if wanted == "unused" else ("constant", _plain(results[0], line))
    else:
        kind = _kind_in(results, 0, exact)
    session.loans.end(held_on)
    written = tuple((position, kind_of(final)) for position, final in finals.items())
    return (kind, written, kept), [_snapshot(session, kind, results[0]), *finals.values()]


def _changed(final: Any, line: str) -> Any:
    """What compiled code is to write back."""
    is_numbers = (
        type(final) in (list, collections.deque)
        and len({type(x) for x in final}) == 1
        and kind_of(final[0])[0] == "number"
    )
    if not is_numbers and not is_array(final):
        reason = f"this call changes a {type(final).__name__} that differentiated code made, and runs uncompiled"
        raise AdjoinError(f"{line}: {reason}.\nHave it return the new value instead.")
    return host_copy(final)


def _plain(value: Any, line: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, (str, bytes, int)):
        raise AdjoinError(f"{line}: a {type(value).__name__} is used as a key.\nUse a string or an integer.")
    return value


def _snapshot(session: Session, kind: Kind, value: Any) -> Any:
    if kind[0] == "tuple":
        return tuple(_snapshot(session, *pair) for pair in zip(kind[1:], value))
    if kind[0] in ARRAYS and kind[3]:
        snapshot = host_copy(value)
        session.live[id(snapshot)] = value, snapshot
        return snapshot
    if kind[0] == "cupy":
        return host_copy(value)
    return None if kind[0] == "unused" else value


def _is_numeric(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and (value.dtype.kind in "biu" or value.dtype.char in "fdFD")


def _kind_in(holder: Sequence[Any], position: int, exact: bool, shared: bool = False) -> Kind:
    """An array is shared if anything but its holder knows it, its tuple, or what it is a view of."""
    shared |= sys.getrefcount(holder[position]) > 2
    if type(holder[position]) is tuple and len(holder[position]) <= LONGEST_TUPLE:
        return "tuple", *(_kind_in(holder[position], k, exact, shared) for k in range(len(holder[position])))
    kind = kind_of(value := holder[position])
    if kind[0] == "array":
        dtype = value.dtype.str if exact and not value.dtype.isnative else kind[1]
        return "array", dtype, value.ndim, shared or _has_shared_base(value, exact)
    if exact and is_cupy_array(value) and _is_numeric(np.empty(0, value.dtype)):
        return "cupy", value.dtype.name, value.ndim, shared or _has_shared_base(value, exact)
    if kind[0] == "number" and not exact and isinstance(value, np.integer):
        return "number", "int64", False
    spells = isinstance(value, (str, bytes, bytearray, memoryview, ArrayType, Number))
    return ("object", DIGITS) if exact and spells and kind == ("object", "") else kind


def _has_shared_base(value: Any, exact: bool) -> bool:
    base = value.base
    if base is None or sys.getrefcount(base) > 3:
        return base is not None
    return exact and isinstance(base, memoryview) and sys.getrefcount(base.obj) > 2


def kind_of(value: Any) -> Kind:
    if value is None or value is END:
        return ("none",) if value is None else ("end",)
    if _is_numeric(value):
        return "array", value.dtype.newbyteorder("=").name, value.ndim, False
    if type(value) in (bool, float, complex) or type(value) is int and abs(value) < 2**63:
        return "number", np.asarray(value).dtype.name, True
    if isinstance(value, np.generic) and _is_numeric(np.asarray(value)):
        return "number", value.dtype.name, False
    if callable(value) and (home := home_of(value)) is not None:
        return "callee", *home
    return "object", family(value)


def home_of(thing: Any) -> tuple[str, str] | None:
    """A module that has this function or class, and its name there."""
    owner, name = type(getattr(thing, "__self__", None)), getattr(thing, "__name__", None)
    modules = (
        getattr(thing, "__module__", None),
        owner.__module__,
        *["numpy", "scipy.special"] * isinstance(thing, np.ufunc),
    )
    found = (
        each for each in modules if isinstance(name, str) and getattr(sys.modules.get(each or ""), name, None) is thing
    )
    return next(((each, name) for each in found if each and name), None)
