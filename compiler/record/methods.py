"""The methods of a differentiated function, on the recorded path."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from adjoin.compiler.base.errors import Site, refusal
from adjoin.compiler.record import natives, trees
from adjoin.compiler.record.arguments import Loan, own_copy
from adjoin.compiler.record.confirming import confirmed
from adjoin.compiler.record.explain import explanation
from adjoin.compiler.record.operations import bare, is_inexact, renewed
from adjoin.compiler.record.patterns import Patterns
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.reach import reaches
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.runs import Run, record, typed
from adjoin.compiler.record.sites import definition_site
from adjoin.compiler.record.state import ACTIVE, Recording, is_recording
from adjoin.compiler.signature import pytree
from adjoin.compiler.signature.request import SECOND, Request, complex_refusal
from adjoin.runtime import entry, foreign, jacobians
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.placement import is_device_array

SCALAR_MODES = "grad", "value_and_grad", "hvp", "hessian"


class Recorded:
    """Called with one argument for each parameter, and then what the method takes besides."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.positions = [list(request.signature.parameters).index(name) for name in request.wrt]
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.is_positional = all(each.kind in kinds for each in request.signature.parameters.values())
        self.unwritten: dict[int, bool] = {}
        self.patterns = Patterns(request)

    @unread
    def __call__(self, arguments: Sequence[Any], *first: Any) -> Any:
        if self.request.mode == "value":
            natives.load()
            return self.lent(arguments, {}, [])
        call, mode = _Call(self, arguments), self.request.mode
        found: tuple[Any, ...] = getattr(call, mode)(*first)
        if self.request.aux:
            return ((found[0], call.aux), found[1]) if mode == "value_and_grad" else (*found, call.aux)
        return found if len(found) > 1 else found[0]

    def lent(self, arguments: Sequence[Any], own: dict[int, Any], copies: Sequence[tuple[Any, Any]]) -> Any:
        """The function's result. The arguments are left as they were; the others are as for a `Loan`."""
        request, tape = self.request, ACTIVE.tape
        loan = Loan(tape, request.function, arguments, own, self.unwritten if is_recording() else {})
        try:
            if self.is_positional:
                result = callee(request.function)(*loan.given)
            else:
                named = OrderedDict(zip(request.signature.parameters, loan.given))
                bound = inspect.BoundArguments(request.signature, named)
                result = callee(request.function)(*bound.args, **bound.kwargs)
            if loan.is_shared():
                renewals = {path: tape.copied(bare(x), renewed(x)) for path, x in trees.leaves(result).items()}
                result = trees.replaced(result, renewals)
        finally:
            loan.end()
        if loan.writes_overlap(copies):
            reason = "this function writes to an argument that shares its memory with another"
            raise refusal(definition_site(request.function), reason, "Pass a copy of one of them.")
        return result

    def explain(self, arguments: Sequence[Any], reason: str) -> str:
        return explanation(_Call(self, arguments).recorded().tape, reason)


class _Call:
    """Each method gives a tuple of what the public one does, but for `aux`."""

    def __init__(self, recorded: Recorded, arguments: Sequence[Any]) -> None:
        natives.load()
        self.request, self.positions, self.arguments = recorded.request, recorded.positions, list(arguments)
        self.lent, self.patterns = recorded.lent, recorded.patterns
        self.point = [_as_real(arguments[k]) for k in self.positions]
        self.leaves = self._real_leaves()
        has_complex = any(map(np.iscomplexobj, self.leaves.values()))
        if why := complex_refusal(self.request.mode, self.request.holomorphic, has_complex):
            self._refuse(*why)
        self.result: Any = None
        self.aux: Any = None
        self.outputs: dict[trees.Path, Any] = {}

    def _refuse(self, reason: str, cure: str) -> NoReturn:
        site: Site | None = definition_site(self.request.function)
        raise refusal(site, reason, cure)

    def _real_leaves(self) -> dict[trees.Path, Any]:
        found = {}
        for k, argument in enumerate(self.point):
            for path, leaf in trees.all_leaves(argument).items():
                if is_inexact(leaf):
                    found[k, *path] = leaf
                elif trees.children(leaf) is not None and trees.leaves(leaf):
                    reason = f"a {type(leaf).__name__} in {self.request.wrt[k]} refers to itself"
                    self._refuse(reason, "Pass its numbers, and build it inside the function.")
                elif is_device_array(leaf) or not callable(leaf) and foreign.holds_reals(leaf):
                    reason = (
                        f"the real numbers of a {type(leaf).__name__} in {self.request.wrt[k]} can have no gradient"
                    )
                    self._refuse(reason, "Pass them as a NumPy array.")
        if not found:
            self._refuse(
                f"{', '.join(self.request.wrt)} has no real numbers to differentiate in", "Choose others with wrt=."
            )
        return found

    # Running

    def _function(self, *leaves: Any, is_first: bool = True) -> list[Any]:
        """The real results. The arguments are left as they were."""
        request, tape = self.request, ACTIVE.tape
        own = dict(zip(self.positions, trees.replaced(self.point, dict(zip(self.leaves, leaves)))))
        tape.outermost_code = tape.outermost_code or getattr(request.function, "__code__", None)
        result = self.lent(self.arguments, own, list(zip(self.leaves.values(), leaves)))
        aux = None
        if request.aux:
            if not isinstance(result, tuple) or len(result) != 2:
                self._refuse("with aux=True the function must return a pair: (result, aux)", "Return one.")
            result, aux = result
        outputs = self._checked_outputs(result)
        if is_first:
            self.result, self.aux, self.outputs = result, aux, outputs
        return list(outputs.values())

    def _checked_outputs(self, result: Any) -> dict[trees.Path, Any]:
        outputs = {}
        if self.request.mode in SCALAR_MODES and not trees.is_scalar(result):
            what = "nothing" if result is None else entry.describe(result)
            cure = "Reduce the result to a float, pass aux=True for a pair, or use jacobian, vjp or jvp."
            self._refuse(f"a gradient needs a real scalar result, and this function returns {what}", cure)
        for path, leaf in trees.all_leaves(result).items():
            if is_inexact(leaf):
                outputs[path] = leaf
            elif not (callable(leaf) or isinstance(leaf, str)) and reaches(ACTIVE.tape, leaf):
                reason = f"this function returns differentiated numbers in a {type(leaf).__name__}"
                self._refuse(reason, "Return them as NumPy arrays.")
        return outputs

    def _with_gradient(self, *leaves: Any, is_first: bool = True) -> list[Any]:
        """The value, and then its gradient."""
        run = record(lambda *inner: self._function(*inner, is_first=is_first), leaves)
        return [*run.values, *callee(_all_typed)(run.pullback([1.0]), leaves)]

    def recorded(self) -> Run:
        request, points = self.request, list(self.leaves.values())
        function: Callable[..., list[Any]] = self._with_gradient if request.mode in SECOND else self._function
        if is_recording():
            run = record(function, points)
            run.tape.inner.append(range(run.start, run.stop + 1))
            return run
        run = record(function, points, Recording(backend=request.backend, reverses=request.mode != "jvp"))
        if not run.tape.edges.found:
            return run

        def again(moved: Sequence[Any], tape: Recording) -> Run:
            moved = list(map(_with_class, moved, points))
            return record(lambda *leaves: function(*leaves, is_first=False), moved, tape)

        self.arguments = [own_copy(ACTIVE.tape, x) for x in self.arguments]  # a pullback may be called much later
        return confirmed(run, again, [request.function, self.arguments], 2 if request.mode in SECOND else 1)

    # Structures

    def _gradient(self, found: Sequence[Any]) -> Any:
        whole = _derivative(self.point, self.leaves, found)
        return whole[0] if self.request.single else tuple(whole)

    def _tangents(self, tangent: Any, name: str) -> list[Any]:
        whole = [tangent] if self.request.single else tangent
        return _seeds(whole, self.point, self.leaves, name)

    # The methods

    def grad(self) -> tuple[Any]:
        return (self._gradient(self.recorded().pullback([1.0])),)

    def value_and_grad(self) -> tuple[Any, Any]:
        (gradient,) = self.grad()
        return self.result, gradient

    def vjp(self) -> tuple[Any, Any]:
        run = self.recorded()
        if not is_recording():  # from here on, writes go unseen
            run.tape.detach_all()

        def pullback(cotangent: Any) -> Any:
            return self._gradient(run.pullback(_seeds(cotangent, self.result, self.outputs, "cotangent")))

        return self.result, _Pullback(pullback)

    def jvp(self, tangent: Any) -> tuple[Any, Any]:
        """With a `width`, the tangent is a tuple of them, and so is the derivative."""
        lanes = [self._tangents(each, "tangent") for each in (tangent if self.request.width else [tangent])]
        run = self.recorded()
        found = [_derivative(self.result, self.outputs, run.pushforward(each)) for each in lanes]
        return self.result, tuple(found) if self.request.width else found[0]

    def hvp(self, v: Any) -> tuple[Any]:
        tangents = self._tangents(v, "v")
        return (self._gradient(self.recorded().pushforward(tangents)[1:]),)

    def jacobian(self, sparsity: Any = None) -> tuple[Any]:
        return self._blocks(sparsity, 0)

    def hessian(self, sparsity: Any = None) -> tuple[Any]:
        return self._blocks(sparsity, 1)

    def _blocks(self, sparsity: Any, skipped: int) -> tuple[Any]:
        run = self.recorded()
        if sparsity == "auto":
            sparsity = self.patterns.of(run, skipped, self.arguments)
        found = callee(_jacobian)(run, skipped, sparsity, self.request.holomorphic)
        if sparsity is not None:
            return (found,)
        point = self.point[0] if self.request.single else tuple(self.point)
        paths = [path[1:] if self.request.single else path for path in self.leaves]
        rows = [trees.blocks(point, dict(zip(paths, row))) for row in found]
        return (
            trees.blocks(point, dict(zip(paths, rows)))
            if skipped
            else trees.blocks(self.result, dict(zip(self.outputs, rows))),
        )


class _Pullback(entry.Pullback):
    __call__ = unread(lambda self, *args: self._function(*args))


def _as_real(value: Any) -> Any:
    """Integers that are differentiated directly are taken as real."""
    if is_inexact(value):
        return value
    if trees.is_labelled(value):
        arrays = [(path, x) for path, x in trees.all_leaves(value).items() if isinstance(x, np.ndarray)]
        return trees.replaced(value, {path: x.astype(float) for path, x in arrays if x.dtype.kind in "iu"})
    return pytree.as_real(value)


def _all_typed(derivatives: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    return [_with_class(typed(derivative, like), like) for derivative, like in zip(derivatives, likes)]


def _with_class(numbers: Any, like: Any) -> Any:
    if type(like) is np.ndarray or not isinstance(like, np.ndarray):
        return numbers
    made = like.copy()
    np.asarray(made)[...] = numbers
    return made


def _derivative(whole: Any, leaves: dict[trees.Path, Any], found: Sequence[Any]) -> Any:
    return trees.replaced(
        whole, dict(zip(leaves, callee(_all_typed)(found, list(leaves.values())))), is_derivative=True
    )


def _seeds(given: Any, whole: Any, leaves: dict[trees.Path, Any], name: str) -> list[Any]:
    """The parts of a tangent or a cotangent."""
    found = []
    for path, like in leaves.items():
        try:
            seed = trees.part(given, whole, path)
        except LookupError:
            raise AdjoinError(
                f"{name} is {entry.describe(given)}, which is not the structure that it must have"
            ) from None
        seed = callee(np.asarray)(foreign.unmasked(seed, name))
        entry.check_derivative(seed, name, seed, np.asarray(like))
        found.append(callee(typed)(seed, like))
    return found


def _jacobian(run: Run, skipped: int, sparsity: Any, holomorphic: bool) -> Any:
    """The block for each result and input, or the sparse matrix. The first results may be `skipped`."""
    inputs, outputs = [np.asarray(x) for x in run.points], [np.asarray(y) for y in run.values[skipped:]]

    def lanes(sweep: Any, likes: list[Any], width: int, batches: Sequence[Any]) -> list[Any]:
        found = [sweep([batch[..., lane] for batch in batches]) for lane in range(width)]
        return [np.stack([typed(each[k], like) for each in found], axis=-1) for k, like in enumerate(likes)]

    def forward(width: int, *batches: Any) -> tuple[None, list[Any]]:
        return None, lanes(lambda seeds: run.pushforward(seeds)[skipped:], outputs, width, batches)

    def reverse(width: int) -> tuple[None, list[Any], Any]:
        return None, outputs, lambda *batches: lanes(run.pullback, inputs, width, batches)

    if sparsity is not None:
        return jacobians.sparse(inputs, forward, sparsity, holomorphic=holomorphic, symmetric=bool(skipped))[1]
    rows, columns = sum([y.size for y in outputs]), sum([x.size for x in inputs])
    if 0 < rows < columns and not holomorphic and not any([np.iscomplexobj(y) for y in outputs]):
        return jacobians.dense(inputs, None, reverse, rows=rows)[1]
    return jacobians.dense(inputs, forward, holomorphic=holomorphic)[1]
