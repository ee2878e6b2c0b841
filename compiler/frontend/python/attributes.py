"""Attributes of arrays, structures, classes and modules, and the making of instances."""

import dataclasses
import functools
import inspect
import types
from typing import Any

import numpy as np
from numba.np.ufunc.dufunc import DUFunc

from adjoin.compiler import library
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.base.spelling import attribute_step, is_name, key_text
from adjoin.compiler.frontend.arrays import exposure
from adjoin.compiler.frontend.python import calls, closures, cuda, numba_calls, python_calls, sets
from adjoin.compiler.frontend.state import array_classes, control, standins, widening
from adjoin.compiler.frontend.state.natives import Native
from adjoin.compiler.frontend.state.numba_frames import is_typed_by_numba
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Bound,
    Choice,
    Closure,
    Object,
    Opaque,
    Range,
    Super,
    is_communicator,
    is_number,
    is_static,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.types import scalar_type
from adjoin.compiler.library.base.registry import ATTRIBUTES, METHODS, TWINS, Nesting, lookup
from adjoin.compiler.library.numba.records import Record, copied
from adjoin.compiler.signature.request import MODES
from adjoin.runtime.structures import is_trusted, slots


def class_of(value: Any) -> Any:
    return value.cls if isinstance(value, Object) else type(value)


def has_user_class(value: Any) -> bool:
    return type(value) is not tuple and isinstance(value, (Object, tuple)) and standins.is_traced(class_of(value))


def _find(cls: type, name: str, after: type | None = None) -> tuple[Any, str]:
    """A member of the user's classes as it is stored, and the steps from `cls` to it."""
    bases = list(enumerate(cls.__mro__))
    for position, base in bases[cls.__mro__.index(after) + 1 :] if after else bases:
        if name in vars(base) and standins.is_traced(base):
            return vars(base)[name], f".__mro__[{position}].__dict__[{key_text(name)}]"
    return UNBOUND, ""


def of_class(t: Tracer, instance: Any, name: str, cls: Any = None, after: type | None = None) -> Any:
    """What a class gives for `instance.name`, or for `cls.name` if `instance` is UNBOUND. UNBOUND if nothing."""
    cls = cls or class_of(instance)
    member, steps = _find(cls, name, after)

    def part(step: str = "", constant: bool = False) -> Any:
        return t.inputs.member(cls, steps + step, name, getattr(member, step[1:]) if step else member, constant)

    if member is UNBOUND or isinstance(member, types.MemberDescriptorType):
        return UNBOUND
    if isinstance(member, (staticmethod, classmethod)):
        part(".__class__")
    if _is_generated(member):
        if isinstance(member, types.FunctionType):  # the user may put a function of their own in its place
            t.inputs.member(cls, f"{steps}.__code__.co_filename", name, member.__code__.co_filename)
        return UNBOUND
    if isinstance(member, (staticmethod, classmethod)):
        return part(".__func__") if isinstance(member, staticmethod) else Bound(part(".__func__"), (cls,))
    if _find(type(member), "__get__")[0] is not UNBOUND and not isinstance(member, type):
        return _through(t, cls, name, part(), "__get__", None if instance is UNBOUND else instance, cls)
    if instance is UNBOUND or not hasattr(member, "__get__"):
        return part()
    if isinstance(member, property):
        return calls.call(t, part(".fget"), instance)
    if isinstance(member, functools.cached_property):
        t.write(instance, name, value := calls.call(t, part(".func"), instance))
        return value
    if not callable(member):
        raise Unsupported(f"{cls.__name__}.{name} is a descriptor, which is not supported")
    return Bound(part(), (instance,))


def _through(t: Tracer, cls: type, name: str, descriptor: Any, method: str, *args: Any) -> Any:
    """Calls a method of a descriptor that the user wrote."""
    if not has_user_class(descriptor) or (found := of_class(t, descriptor, method)) is UNBOUND:
        raise Unsupported(f"{cls.__name__}.{name} is a descriptor, which is not supported")
    return calls.call(t, found, *args)


def _takes_writes(member: Any) -> bool:
    """Whether this member of a class stands between an instance and its own field. A slot is that field."""
    return inspect.isdatadescriptor(member) and not isinstance(member, types.MemberDescriptorType)


def refuse_hooks(t: Tracer, value: Any, *names: str, cure: str = "") -> None:
    """Python would call these methods, if the user's class has them."""
    for name in names if has_user_class(value) else ():
        method = of_class(t, value, name)
        # A dataclass with slots is given some for pickling, which only list its fields.
        if method is not UNBOUND and not (isinstance(method, Bound) and is_trusted(method.function)):
            raise Unsupported(f"{class_of(value).__name__} defines {name}, which is not supported", cure)


def refuse_metaclass(cls: Any, name: str) -> None:
    if isinstance(cls, type) and _find(type(cls), name)[0] is not UNBOUND:
        raise Unsupported(f"the metaclass of {cls.__name__} defines {name}, which is not supported")


def _is_generated(member: Any) -> bool:
    """The methods that dataclasses and named tuples write have no source."""
    function = (
        inspect.unwrap(getattr(member, "__func__", member))
        if callable(member) or isinstance(member, classmethod)
        else None
    )
    code = getattr(function, "__code__", None)
    return code is not None and (code.co_filename == "<string>" or code.co_filename.endswith("collections/__init__.py"))


def find(t: Tracer, value: Any, name: str) -> Any:
    """`value.name`, or UNBOUND."""
    value = t.cuda.twins.get(id(value)) or TWINS.get(id(value)) or t.definite(value)
    if is_typed_by_numba(t) and (found := numba_calls.member(t, value, name)) is not UNBOUND:
        return found
    if isinstance(value, Array) or is_number(value):
        return _of_array(t, value, name)
    if is_communicator(value) and (known := standins.of_communicator(name)):
        return Bound(known[0], (value.handle,)) if known[1] else calls.call(t, known[0], value.handle)
    if isinstance(value, Opaque):
        return python_calls.attribute(t, value, name)
    if (found := cuda.member(t, value, name)) is not UNBOUND:
        return found
    if calls.is_derivable(value):
        return Bound(Nesting(f"Differentiable.{name}"), (value,)) if name in MODES else _of_derivable(t, value, name)
    if isinstance(value, Closure) and name in dict(value.attributes):
        return dict(value.attributes)[name]
    if isinstance(value, Super):
        found = of_class(t, value.instance, name, after=value.cls)
        inherited = {
            "__init__": Bound(Native(initialise), (value.instance, value.cls)),
            "__setattr__": Bound(object.__setattr__, (value.instance,)),
        }
        return inherited.get(name, UNBOUND) if found is UNBOUND else found
    if isinstance(value, frozenset) and name in sets.CHANGES:
        sets.need_real(t)
    refuse_hooks(t, value, "__getattribute__")
    cls = class_of(value)
    if name == "__class__" and isinstance(value, (Object, tuple)):
        return cls
    if isinstance(value, tuple) and name in getattr(cls, "_fields", ()):
        return tuple.__getitem__(value, cls._fields.index(name))
    if isinstance(value, Object) and not issubclass(cls, (list, dict)):
        hidden = _takes_writes(member := _find(cls, name)[0]) and hasattr(member, "__get__")
        if not hidden and (field := t.peek(value, name)) is not UNBOUND:
            return t.known(field, AttributeError, f"{cls.__name__!r} object has no attribute {name!r}")
    if has_user_class(value) and (found := of_class(t, value, name)) is not UNBOUND:
        return found
    if (method := next((METHODS[base, name] for base in cls.__mro__ if (base, name) in METHODS), None)) is not None:
        return Bound(method, (value,))
    if isinstance(value, type) and (value, name) in METHODS and inspect.ismethod(getattr(value, name, None)):
        return Bound(METHODS[value, name], (value,))
    if (cls, name) in ATTRIBUTES:
        return calls.call(t, ATTRIBUTES[cls, name], value)
    if isinstance(value, DUFunc) and name in ("reduce", "accumulate", "reduceat", "outer"):
        return Bound(METHODS[np.ufunc, name], (value,))
    if standins.is_model(value) and (reader := of_class(t, value, "_get_attribute")) is not UNBOUND:
        return calls.call(t, reader, name)
    if standins.is_model(value) or isinstance(value, DUFunc) and name == "at":
        raise Unsupported(f"`.{name}` of {kind_of(value)} is not supported")
    if isinstance(value, types.ModuleType):
        member = getattr(value, name, UNBOUND)
        library.load()  # this, or an import in the function, may have brought in a subpackage of SciPy
        if member is UNBOUND:
            t.inputs.lacks(t.inputs.origins.get(id(value)), name)
            return UNBOUND
        if is_trusted(value) and not t.frame.library:
            return t.inputs.of_library(value, name, member)
        return t.inputs.member(value, attribute_step(name), name, member)
    if (
        isinstance(value, type)
        and not is_trusted(value)
        and (found := of_class(t, UNBOUND, name, value)) is not UNBOUND
    ):
        return found
    if isinstance(value, type) and _find(type(value), name)[0] is not UNBOUND and is_name(name):
        return t.inputs.member(value, f".{name}", name, getattr(value, name))
    if isinstance(value, (slice, Range)) or is_static(value) and t.inputs.is_settled(value, name):
        return getattr(value, name, UNBOUND)
    if is_static(value) and hasattr(value, name):
        return t.inputs.member(value, attribute_step(name), name, getattr(value, name))
    t.inputs.lacks(t.inputs.origins.get(id(value)), name)
    return UNBOUND


def _of_derivable(t: Tracer, value: Any, name: str) -> Any:
    function = calls.derivable(t, value)[0]
    return function if name == "__wrapped__" else find(t, function, name)


def _of_array(t: Tracer, value: Any, name: str) -> Any:
    array_classes.refuse_writing_method(t, value, name)
    shape = t.shape_tuple(value) if isinstance(value, Array) else ()
    if name in ("shape", "ndim", "dtype"):
        if name == "dtype":
            widening.observe(t, value)
        if name == "dtype" and isinstance(value, Array) and not t.frame.library:
            return exposure.dtype_of(t, value)
        return {"shape": shape, "ndim": len(shape), "dtype": type_of(value).dtype}[name]
    if (np.ndarray, name) in ATTRIBUTES:
        return calls.call(t, ATTRIBUTES[np.ndarray, name], value)
    return Bound(METHODS[np.ndarray, name], (value,)) if (np.ndarray, name) in METHODS else UNBOUND


def get(t: Tracer, value: Any, name: str) -> Any:
    if isinstance(value, Choice):
        return control.for_options(t, value, lambda option: get(t, option, name))
    if not t.frame.library and t.catcher(AttributeError) and (is_number(value) or isinstance(value, Array)):
        t.check(AttributeError, name, t.scalar(not calls.call(t, hasattr, value, name)))
    if (found := find(t, value, name)) is UNBOUND:
        if has_user_class(value) and not hasattr(class_of(value), name):
            if (fallback := of_class(t, value, "__getattr__")) is not UNBOUND:
                return calls.call(t, fallback, name)
        if (
            isinstance(value, Object)
            and (value.origin is None or t.catcher(AttributeError))
            and has_user_class(value)
            and not hasattr(value.cls, name)
        ):
            t.fail(AttributeError, f"{value.cls.__name__!r} object has no attribute {name!r}")
        cure = ""
        if isinstance(value, Array) and not hasattr(np.ndarray, name):
            cure = f"NumPy's arrays have no `.{name}`. Write plain NumPy, in which x[i] = y is allowed."
        raise Unsupported(f"`.{name}` of {kind_of(value)} is not supported", cure)
    return t.known(found, AttributeError, name)


def put(t: Tracer, owner: Any, name: str, value: Any) -> None:
    owner = t.definite(owner)
    if isinstance(owner, Choice):
        control.for_options(t, owner, lambda option: put(t, option, name, value))
        return
    if isinstance(owner, Opaque):
        python_calls.apply(t, setattr, owner, name, value, guess=python_calls.UNUSED)
        return
    if isinstance(owner, Closure):
        closures.set_attribute(t, owner, name, value)
        return
    if isinstance(owner, Array) and name == "flat":
        calls.call(t, get(t, get(t, owner, name), "__setitem__"), slice(None), value)
        return
    if not isinstance(owner, Object) or issubclass(owner.cls, (list, dict)) or name in ("__class__", "__dict__"):
        raise Unsupported(f"`.{name}` of {kind_of(owner)} cannot be assigned to")
    if standins.is_model(owner) and not t.frame.library and not getattr(_find(owner.cls, name)[0], "fset", None):
        if value is UNBOUND or (writer := of_class(t, owner, "_set_attribute")) is UNBOUND:
            raise Unsupported(f"`.{name}` of {kind_of(owner)} cannot be assigned to")
        calls.call(t, writer, name, value)
        return
    if _is_frozen(owner.cls):
        t.fail(AttributeError, f"cannot assign to field {name!r}")
    if value is UNBOUND:
        refuse_hooks(t, owner, "__delattr__")
    elif (method := of_class(t, owner, "__setattr__")) is not UNBOUND:
        calls.call(t, method, name, value)
        return
    store(t, owner, name, value)


def _is_frozen(cls: Any) -> bool:
    return dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[union-attr]


def store(t: Tracer, owner: Object, name: str, value: Any) -> None:
    """As `object.__setattr__`. UNBOUND deletes."""
    cls, (member, steps) = owner.cls, _find(owner.cls, name)
    method, function, *args = ("__delete__", "fdel", owner) if value is UNBOUND else ("__set__", "fset", owner, value)
    if isinstance(member, property) and _find(type(member), method)[0] is UNBOUND:
        if getattr(member, function) is None:
            t.fail(AttributeError, f"property {name!r} of {cls.__name__!r} object cannot be changed")
        calls.call(t, t.inputs.member(cls, f"{steps}.{function}", name, getattr(member, function)), *args)
    elif _takes_writes(member):
        _through(t, cls, name, t.inputs.member(cls, steps, name, member), method, *args)
    elif not cls.__dictoffset__ and name not in slots(cls):
        t.fail(AttributeError, f"{cls.__name__!r} object has no attribute {name!r}")
    else:
        if hasattr(cls, "_number_fields_") and standins.is_model(value) and value.cls is Record:
            value = calls.call(t, copied, value)
        # A jitclass converts a number to its field's type.
        dtype = getattr(cls, "_number_fields_", {}).get(name)
        t.write(
            owner, name, value if dtype is None else number(t.scalar(value, scalar_type(dtype)), dtype.itemsize >= 8)
        )


def construct(t: Tracer, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    refuse_metaclass(cls, "__call__")
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and _is_generated(cls.__new__):
        standins.require_plain_tuple(cls)
        defaults = {
            key: t.inputs.member(cls, f"._field_defaults[{key!r}]", key, x, True)
            for key, x in cls._field_defaults.items()
        }
        return tuple.__new__(cls, calls.match(cls.__name__, cls._fields, args, keywords, defaults.get).values())
    bases = [base for base in cls.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    if any(not standins.is_traced(base) or "__new__" in vars(base) or lookup(base) for base in bases):
        raise Unsupported(f"instances of {cls.__name__} cannot be made inside differentiated code")
    if any("__del__" in vars(base) for base in bases):
        reason = f"{cls.__name__} has a __del__, and compiled code does not know when its instances end"
        raise Unsupported(reason, "Make it outside the differentiated function, or clean up in a `with` block.")
    if inspect.isabstract(cls):
        t.fail(TypeError, f"Can't instantiate abstract class {cls.__name__}")
    instance = t.new(cls, {})
    initialise(t, instance, None, *args, **keywords)
    return instance


def initialise(t: Tracer, instance: Object, after: type | None, /, *args: Any, **keywords: Any) -> None:
    cls = instance.cls
    if (method := of_class(t, instance, "__init__", after=after)) is not UNBOUND:
        calls.call(t, method, *args, **keywords)
        return
    bases = cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]
    owner = next(base for base in bases if "__init__" in vars(base))
    declared = dict(getattr(owner, "__dataclass_fields__", {}))
    stored = {each.name for each in dataclasses.fields(owner)} if declared else set()
    accepted = list(inspect.signature(owner.__init__).parameters)[1:] if declared else []

    def default(name: str, missing: Any = UNBOUND) -> Any:
        field, steps = declared[name], f".__dataclass_fields__[{name!r}]"
        if field.default_factory is not dataclasses.MISSING:
            return calls.call(t, t.inputs.member(cls, f"{steps}.default_factory", name, field.default_factory))
        return (
            missing
            if field.default is dataclasses.MISSING
            else t.inputs.member(cls, f"{steps}.default", name, field.default, True)
        )

    given = calls.match(cls.__name__, accepted, args, keywords, default)
    for name in (name for name in declared if name in stored):
        if (value := given[name] if name in given else default(name)) is not UNBOUND:
            (store if _is_frozen(cls) else put)(t, instance, name, value)
    if declared and (after_init := of_class(t, instance, "__post_init__")) is not UNBOUND:
        calls.call(t, after_init, *(given[name] for name in declared if name in given and name not in stored))
