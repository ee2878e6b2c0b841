"""The structures of the differentiated arguments and of the results, as the Interface has them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.python import attributes, calls, containers, iteration, operators, python_calls
from adjoin.compiler.frontend.state import control, dict_order, standins, structured, typed_inputs, unions
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Bound,
    Choice,
    Closure,
    Conflict,
    Frame,
    Items,
    Key,
    Maybe,
    Number,
    Object,
    Opaque,
    Rank,
    Text,
    Vector,
    is_dict,
    is_list,
    is_number,
    is_static,
    is_weak,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.builder import zeros_like
from adjoin.compiler.ir.nodes import Value
from adjoin.compiler.ir.types import BOOL, FLOAT, INT
from adjoin.compiler.library.base.registry import MODELS
from adjoin.compiler.library.numba import records
from adjoin.compiler.signature.interface import Origin, Slot, Tree, Variation, slots
from adjoin.compiler.signature.request import complex_refusal
from adjoin.runtime import entry, foreign
from adjoin.runtime.errors import AdjoinError

SCALAR_MODES = "grad", "value_and_grad", "hvp", "hessian"


def _kind(value: Any) -> str:
    return "array" if isinstance(value, Array) else "weak" if is_weak(value) else "strong"


def inputs_tree(t: Tracer, value: Any, origin: Origin, around: tuple[Any, ...] = ()) -> Any:
    """Where an argument has real leaves, and which inputs they are."""

    def slot(ir: Value, kind: str) -> Slot | None:
        return Slot(t.b.function.body.params.index(ir), kind, ir.type) if t.inputs.leaves[ir].active else None

    if isinstance(value, Conflict) and not around:
        raise Unsupported(value.reason, value.cure)
    if isinstance(value, Opaque) and not around:
        what = entry.describe(t.inputs.leaves[value.handle.ir].example)
        raise Unsupported(
            f"{origin.name} is {what}, which is not supported",
            "Use NumPy arrays, as from np.asarray, or lists, dicts and plain classes of them. "
            "For tensors, see adjoin.to_torch and adjoin.to_jax.",
        )
    if isinstance(value, (Number, Array)):
        return slot(value.ir, _kind(value))
    if typed_inputs.is_packed(value) or standins.is_model(value) and type(value.actual) in MODELS:
        return None
    if structured.is_structured(value):
        whole, dtype = value if value.cls is records.Records else t.peek(value, "_whole"), value.actual.dtype
        columns = zip(dtype.names, t.peek(whole, "_columns"))
        fields = {name: inputs_tree(t, each, origin.item(name), (*around, None)) for name, each in columns}
        return Tree(type(value.actual), fields, dtype=dtype)
    if isinstance(value, Object):
        if any(value.actual is each for each in around):
            raise Unsupported(
                f"{origin.path} leads back to a structure that holds it, so it has no gradient of its own shape"
            )
        entries = {key: _unless_text(t, value, key) for key in t.inputs.keys(value)}
        if isinstance(items := entries.get(Key.ITEMS), Vector):
            return slot(items.columns[0], "list")
        entries = dict(enumerate(items)) if items is not None else entries
    elif isinstance(value, tuple):
        entries = dict(zip(getattr(value, "_fields", range(len(value))), value))
    else:
        return None
    cls = value.cls if isinstance(value, Object) else type(value)
    step = origin.item if cls in (tuple, list, dict) else origin.attribute
    inner = (*around, value.actual if isinstance(value, Object) else None)
    return Tree(cls, {key: inputs_tree(t, each, step(key), inner) for key, each in entries.items()}, origin.path)  # type: ignore[arg-type]


def _unless_text(t: Tracer, owner: Object, key: Hashable) -> Any:
    """A string has no gradient, so its value matters only if the code reads it."""
    return None if t.inputs.has_text(owner, key) else t.peek(owner, key)


def results_tree(t: Tracer, value: Any) -> Any:
    """The structure of a result, whose numbers and arrays become the IR function's results."""
    return flatten(t, value, t.b.function.body.yields, variations=t.inputs.interface.variations)


def real_option(t: Tracer, result: Any) -> Any:
    """The result of a gradient, which is refused on the runs where it is complex."""
    if not _differs_in_type(result):
        return result

    def checked(option: Any) -> Any:
        if type_of(option).is_complex:
            t.fail(AdjoinError, "a gradient needs a real scalar result, and this function returns a complex number")
        return option

    return control.for_options(t, result, checked)


def _differs_in_type(value: Any) -> bool:
    """Whether it is one of several arrays of one rank, or a number that may be real or complex."""
    if not isinstance(value, Choice):
        return False
    if all(map(is_number, value.options)):
        return len({type_of(each).is_complex for each in value.options}) > 1
    return all(isinstance(each, Array) and each.ndim == value.options[0].ndim for each in value.options)


def flatten(
    t: Tracer, value: Any, leaves: list[Value], strict: bool = True, variations: dict[int, Variation] | None = None
) -> Any:
    """The structure of a value; its numbers and arrays are added to `leaves`. Unless `strict`, it may hold anything.

    Those whose type depends on the run are noted in `variations`, and all are given the type that holds them.
    """

    def slot(ir: Value, kind: str) -> Slot:
        leaves.append(ir)
        return Slot(len(leaves) - 1, kind, ir.type)

    def tree(cls: Any, entries: Iterable[tuple[Any, Any]]) -> Tree:
        return Tree(
            cls,
            {key: flatten(t, each, leaves, strict, variations) for key, each in entries if not isinstance(key, Key)},
        )

    if isinstance(value, Conflict) and not strict and not value.places:
        return value
    value = t.known(value, TypeError, "")
    if variations is not None and _differs_in_type(value):
        wide = flatten(t, value, leaves)
        options = [Slot(wide.position, _kind(each), type_of(each)) for each in value.options]
        variations[wide.position] = Variation(slot(value.index, "weak").position, options)
        return wide
    value = value if isinstance(value, (tuple, Maybe)) else unions.common(t, value)
    if isinstance(value, Maybe):
        reason = "the function returns None on this path, and a value on another"
        t.check(
            AdjoinError, reason if strict else "this is None, and has no derivative", t.b.apply("not", value.present)
        )
        return flatten(t, value.value, leaves, strict, variations)
    if is_number(value) or isinstance(value, Array):
        return slot(value.ir if isinstance(value, Array) else t.scalar(value), _kind(value))
    if isinstance(value, tuple):
        return tree(type(value), zip(getattr(value, "_fields", range(len(value))), value))
    if isinstance(value, Object) and value.cls is list:
        if isinstance(items := containers.items_of(t, value), Items):
            return tree(list, enumerate(items))
        if not isinstance(items.element, Hole) or items.element.type.is_array:
            what = "a returned list" if strict else "a differentiated list"
            raise Unsupported(f"{what} of unknown length can hold only numbers", "Make np.array(...) of it.")
        return slot(t.b.view(items.columns[0], [0], [items.length], [[1]]), "list")
    if structured.is_structured(value):
        dtype = t.peek(value, "_dtype")
        if strict and not structured.has_columns(dtype, every=True):
            structured.unsupported(t, "returning records with a field that does not hold numbers")
        found = tree(
            calls.call(t, attributes.get(t, value, "_real_class")),
            zip(dtype.names, calls.call(t, records.fields_of, value)),
        )
        found.dtype = dtype
        return found
    if typed_inputs.is_packed(value):
        typed_inputs.unpack(t)
    if standins.is_model(value):
        raise Unsupported(f"{kind_of(value)} cannot be {'returned' if strict else 'varied'}", "Use its arrays instead.")
    if is_dict(value) and containers.instances_in(tuple(t.contents(value))):
        raise Unsupported("a dict with instances as keys cannot be returned", "Use integers or strings as keys.")
    if is_dict(value) and not containers.is_ordered(t, value):
        if t.derivative.nesting or not strict:
            raise Unsupported("the order of this dict's keys is known only at run time", "Add them in one order.")
        found = tree(dict, t.contents(value).items())
        order = (t.known(dict_order.rank(t, value, key), TypeError, "") for key in found.children)
        found.ranks = [slot(t.integer(rank), "rank") for rank in order]
        return found
    if isinstance(value, Object) and not isinstance(value, Frame):
        return tree(dict if is_dict(value) else value.cls, t.contents(value).items())
    if not is_static(value) and (strict or not isinstance(value, (Closure, Bound, Opaque, Text))):
        raise Unsupported(
            f"{kind_of(value)} cannot be {'returned from differentiated code' if strict else 'varied'}",
            "Compute the result with NumPy, not with another library's arrays." if isinstance(value, Opaque) else "",
        )
    return value


def build(t: Tracer, tree: Any, leaves: Sequence[Value] | Mapping[int, Value]) -> Any:
    """The inverse of `flatten`."""
    if isinstance(tree, Tree):
        children = {key: build(t, child, leaves) for key, child in tree.children.items()}
        if tree.dtype is not None:
            return calls.call(t, records.assembled, tree.cls, tree.dtype, tuple(children.values()))
        if issubclass(tree.cls, tuple):
            return tuple.__new__(tree.cls, children.values())
        return t.new_list(list(children.values())) if tree.cls is list else t.new(tree.cls, children)
    if not isinstance(tree, Slot):
        return tree
    ir = leaves[tree.position]
    if tree.kind == "list":
        return t.new_list(Vector(Hole(ir.type.element, ir.type.element in (FLOAT, INT, BOOL)), ir.shape[0], (ir,)))
    return Array(ir, "C" if ir.type.contiguous else "?") if tree.kind == "array" else number(ir, tree.kind == "weak")


def parts_like(
    t: Tracer, tree: Any, given: Any, likes: dict[int, Value], what: str, none_is_zero: bool = False
) -> list[Value]:
    """The leaves of a tangent or a cotangent that has the structure of `tree`, as new arrays."""
    if given is None and none_is_zero:
        return [zeros_like(t.b, likes[slot.position]) for slot in slots(tree) if slot.position in likes]
    if isinstance(tree, Tree):
        keys = [key for key, child in tree.children.items() if any(x.position in likes for x in slots(child))]
        if keys and tree.cls in (tuple, list):
            given = tuple(iteration.items(t, given)) if isinstance(given, tuple) or is_list(given) else ()
            if len(given) != len(tree.children):
                raise Unsupported(f"this {what} must be a tuple or list of {len(tree.children)}", "Give it that form.")
        keyed = tree.cls in (tuple, list) or tree.dtype is not None or isinstance(given, Object) and given.cls is dict
        get: Callable[..., Any] = operators.get_item if keyed else attributes.get
        return [
            leaf
            for key in keys
            for leaf in parts_like(t, tree.children[key], get(t, given, key), likes, what, none_is_zero)
        ]
    if not isinstance(tree, Slot) or tree.position not in likes:
        return []
    if isinstance(given, Opaque):
        given = python_calls.apply(t, foreign.unmasked, given, f"this {what}", guess=python_calls.OBJECT)
    like, array = likes[tree.position], calls.call(t, np.asarray, given)
    if array.ndim != len(like.shape) or array.dtype.kind == "c" and not like.type.is_complex:
        wanted = f"an array of {len(like.shape)} axes" if like.shape else "a real number"
        raise Unsupported(f"this {what} is {kind_of(given)}, where {wanted} is needed", "Give it the primal's shape.")
    for own, extent in zip(t.shape(array), like.shape):
        if not t.extents.are_equal(own, extent):
            t.check(AdjoinError, f"this {what} does not have the shape of its primal", t.b.apply("ne", own, extent))

    def element(index: Sequence[Value]) -> Value:
        return t.b.cast(t.b.load(array.ir, index), like.type.element)

    return [t.b.map(like.shape, element) if like.type.is_array else element([])]


def checked_result(
    result: Any, mode: str, has_aux: bool, wrt: Sequence[Any], holomorphic: bool = False
) -> tuple[Any, Any]:
    """The structures of the result proper and of what comes with it, if the mode can differentiate such a result."""
    aux = None
    if has_aux:
        if not isinstance(result, Tree) or result.cls is not tuple or len(result.children) != 2:
            raise Unsupported("with aux=True the function must return a pair: (result, aux)")
        result, aux = result.children.values()
    if why := complex_refusal(mode, holomorphic, any(slot.type.is_complex for tree in wrt for slot in slots(tree))):
        raise Unsupported(*why)
    if mode not in SCALAR_MODES:
        return result, aux
    if isinstance(result, Slot) and not result.type.inexact:
        raise Unsupported(
            f"a gradient needs a real result, and this function returns {result.type.dtype}", "Return a float."
        )
    if not isinstance(result, Slot) or result.type.rank or result.type.is_complex:
        single = isinstance(result, Slot) and not result.type.rank
        what = "nothing" if result is None else "a complex number" if single else "more than one number"
        raise Unsupported(
            f"a gradient needs a real scalar result, and this function returns {what}",
            "Return the number, or use adjoin.autodiff for a function that works in place."
            if result is None
            else "Reduce the result, pass aux=True for a pair, or use jacobian, vjp or jvp.",
        )
    return result, aux


def active_leaves(t: Tracer) -> Tree:
    """The active inputs by their paths."""
    leaves = enumerate(t.inputs.interface.leaves)
    kinds = {np.ndarray: "array", list: "list", float: "weak", int: "weak"}
    return Tree(
        dict,
        {
            x.origin.path: Slot(k, kinds.get(type(x.example), "array" if x.type.is_array else "strong"), x.type)
            for k, x in leaves
            if x.active
        },
    )


def final_state(t: Tracer, result: Any, written: Iterable[Value]) -> Tree:
    """The result, the written arrays by path, the assigned entries by (path, key), and which of those are old objects.

    A list's key is None. The last part has (path and key, further steps, the old object's path) for each.
    """
    leaves, moved = t.inputs.leaves, list[tuple[Any, ...]]()
    arrays = {
        leaves[x].origin.path: results_tree(t, Array(x)) for x in written if not isinstance(leaves[x].example, list)
    }

    def find_old(value: Any, place: Any, steps: tuple[Any, ...]) -> None:
        origin = (
            leaves[value.ir].origin
            if isinstance(value, Array) and value.ir in leaves
            else getattr(value, "origin", None)
        )
        if origin is not None:
            moved.append((place, steps, origin.path))
        elif isinstance(value, Object):
            for key, held in t.contents(value).items():
                for step, child in enumerate(held) if isinstance(held, Items) else [(key, held)]:
                    find_old(child, place, (*steps, step))

    entries = {}
    for owner in t.inputs.objects:
        for key, value in t.state.get(owner, {}).items() if owner.origin else ():
            if isinstance(key, Rank):
                continue
            if value is UNBOUND:
                raise Unsupported(f"{key!r} is deleted from an argument")
            if key is not Key.FROZEN and owner.origin is not None:
                place, value = (
                    (owner.origin.path, None if key is Key.ITEMS else key),
                    t.new(list, {Key.ITEMS: value}) if key is Key.ITEMS else value,
                )
                entries[place] = results_tree(t, value)
                find_old(value, place, ())
    return Tree(tuple, dict(enumerate([result, Tree(dict, arrays), Tree(dict, entries), tuple(moved)])))
