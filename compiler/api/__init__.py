"""The object that `differentiate` returns."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from adjoin.compiler.api import holomorphic as complex_derivatives
from adjoin.compiler.api.parameters import defaults_of, definition_of, signature_of
from adjoin.compiler.library.base.registry import nests
from adjoin.compiler.njit import method_type
from adjoin.compiler.route.router import Router, source
from adjoin.compiler.signature.request import (
    BACKENDS,
    MODES,
    USUAL_ORDER,
    Options,
    Request,
    checked_memory,
    checked_order,
    checked_sparsity,
    name_of,
)
from adjoin.runtime import entry
from adjoin.runtime.errors import AdjoinError

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Wrt = str | int | Sequence[str | int] | None


class Differentiable(Generic[P, R]):
    """A function with its derivatives as methods. None of them changes its arguments."""

    _differentiable = True

    def __init__(
        self,
        function: Callable[P, R],
        wrt: Wrt = None,
        *,
        aux: bool = False,
        backend: str = "auto",
        sparsity: Any = None,
        memory: int | str | None = None,
        progress: bool = False,
        holomorphic: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_options(unknown)
        if not callable(function):
            raise AdjoinError(f"differentiate needs a function, not {function!r}. Give options by keyword: wrt=...")
        check_backend(backend)
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = self._function = function  # they differ in a bound method
        self._name = name_of(function)
        self._meaning, self._backend = Options.of(wrt, aux, sparsity is not None, bool(holomorphic)), backend
        self._sparsity = checked_sparsity(sparsity)
        self._memory, self._progress = checked_memory(memory), bool(progress)
        self._instance: tuple[Any, ...] = ()
        self._definition = definition_of(function)
        self._read_signature()

    def _read_signature(self) -> None:
        """Again whenever the function gets other code or defaults, as it does when it is reloaded in place."""
        self._code, self._defaults = self._definition.__code__, defaults_of(self._definition)
        try:
            self._signature = signature_of(self._function)
        except ValueError:
            raise AdjoinError(f"the parameters of {self._function!r} are not known. Wrap it: lambda x: ...") from None
        kinds = {each.kind for each in self._signature.parameters.values()}
        plain = kinds <= {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self._count = len(self._signature.parameters) if plain else -1
        defaults = [each.default for each in self._signature.parameters.values()]
        self._required = sum(default is inspect.Parameter.empty for default in defaults)
        self._optional = tuple(defaults[self._required :])
        self._dispatchers: dict[tuple[str, int, int, int], Router] = {}
        self._star = next((x for x in self._signature.parameters.values() if x.kind is x.VAR_POSITIONAL), None)
        # A position may fall among the star arguments, which then become parameters of their own.
        self._spread = self._star is not None and self._star.name not in self._meaning.wanted
        if not self._spread:
            self._meaning.resolve(list(self._signature.parameters), self._name)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Differentiable[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Differentiable[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Differentiable[..., R]":
        if instance is None:
            return self
        bound = object.__new__(type(self))
        vars(bound).update(vars(self))
        bound._instance, bound.__wrapped__ = (instance,), types.MethodType(self._function, instance)
        return bound

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    if not TYPE_CHECKING:  # a type checker would take any name for right

        def __getattr__(self, name):
            methods = ", ".join(each for each in vars(Differentiable) if not each.startswith("_"))
            raise AttributeError(f"a differentiated function has no attribute {name!r}. Its methods are: {methods}")

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where the decorator took the function's place; what was compiled is found again in the cache."""
        path: str = getattr(self, "__qualname__", "")
        if self._instance:
            return getattr, (*self._instance, self._name)
        found: Any = sys.modules.get(self.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        return path if found is self else (functools.partial(Differentiable, **self._options()), (self._function,))

    def __repr__(self) -> str:
        return f"<differentiable {self._name}, wrt {', '.join(map(str, self._meaning.wanted))}>"

    def _options(self) -> dict[str, Any]:
        wanted, single, aux, _, holomorphic = self._meaning
        return {
            "wrt": wanted[0] if single else wanted,
            "aux": aux,
            "backend": self._backend,
            "sparsity": self._sparsity,
            "memory": self._memory,
            "progress": self._progress,
            "holomorphic": holomorphic,
        }

    def _request(self, mode: str, count: int, order: int = 1) -> Request:
        """`count` is the length of what `_arguments` gives."""
        parameters = list(self._signature.parameters.values())
        if self._star is not None and self._spread:
            position, kind = parameters.index(self._star), self._star.POSITIONAL_OR_KEYWORD
            spread = [inspect.Parameter(f"{self._star.name}_{k}", kind) for k in range(count - len(parameters) + 1)]
            parameters[: position + 1] = [*(x.replace(default=x.empty) for x in parameters[:position]), *spread]
        if mode == "value":
            whole = inspect.Signature(parameters)
            return Request(self._function, self._name, whole, mode, (), False, False, self._backend, order=0)
        wrt = self._meaning.resolve([each.name for each in parameters], self._name, bool(self._instance))
        return Request(
            *(self._function, self._name, inspect.Signature(parameters), mode, wrt),
            *(self._meaning.single, self._meaning.aux, self._backend),
            memory=self._memory,
            progress=self._progress,
            order=max(order, 1) if mode == "taylor" else 1,
            sparsity=self._sparsity if mode in ("jacobian", "hessian") else None,
            holomorphic=self._meaning.holomorphic,
        )

    def _dispatcher(self, mode: str, arguments: Sequence[Any], order: int = 1) -> Router:
        key = mode, len(arguments), len(self._instance), order
        if key not in self._dispatchers:
            self._dispatchers[key] = Router(self._request(mode, len(arguments), order))
        return self._dispatchers[key]

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """One value for each parameter."""
        args = (*self._instance, *args) if self._instance else args
        if len(args) == self._count and not kwargs and self._definition.__code__ is self._code:
            return args
        if self._definition.__code__ is not self._code or defaults_of(self._definition) != self._defaults:
            self._read_signature()
        if not kwargs and self._required <= len(args) <= self._count:  # `bind` takes longer than a small gradient
            return (*args, *self._optional[len(args) - self._required :])
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            error.add_note(f"Pass the arguments of {self._name}{self._signature}. Options go to differentiate.")
            raise error from None
        bound.apply_defaults()
        star = self._star.name if self._star and self._spread else None
        return [x for name, value in bound.arguments.items() for x in (value if name == star else [value])]

    @nests
    def value(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """The plain result, from compiled code.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        value
            What a call of the function returns.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.value(2.0)
        8.0
        """
        arguments = self._arguments(args, kwargs)
        value: R = self._dispatcher("value", arguments)(arguments)
        return value

    @nests
    def grad(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The gradient of a real scalar result.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        gradient
            It has the structure of the `wrt` argument.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.grad(2.0)
        12.0
        """
        if self._meaning.holomorphic:
            value, gradient = self.value_and_grad(*args, **kwargs)
            return (gradient, value[1]) if self._meaning.aux else gradient
        arguments = self._arguments(args, kwargs)
        return self._dispatcher("grad", arguments)(arguments)

    @nests
    def value_and_grad(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The real scalar result and its gradient, as `scipy.optimize.minimize(..., jac=True)` takes them.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        value, gradient

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.value_and_grad(2.0)
        (8.0, 12.0)
        """
        if self._meaning.holomorphic:
            value, pullback, *aux = self.vjp(*args, **kwargs)
            return (value, *aux) if aux else value, complex_derivatives.gradient(value, pullback)
        arguments = self._arguments(args, kwargs)
        return self._dispatcher("value_and_grad", arguments)(arguments)

    @nests
    def vjp(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The result, and a function that gives the gradient of any weighted sum of its numbers.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        value, pullback
            `pullback(cotangent)` takes weights with the structure of the value. It can be called again and again.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> value, pullback = cube.vjp(np.array([1.0, 2.0]))
        >>> pullback(np.array([1.0, 0.5]))
        array([3., 6.])
        """
        arguments = self._arguments(args, kwargs)
        return self._dispatcher("vjp", arguments)(arguments)

    @nests
    def jvp(self, args: Sequence[Any], tangent: Any) -> Any:
        """The result and its derivative along a direction, in forward mode.

        Parameters
        ----------
        args : tuple
            The function's arguments.
        tangent
            The direction, with the structure of the `wrt` argument.

        Returns
        -------
        value, derivative

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.jvp((2.0,), 0.5)
        (8.0, 6.0)
        """
        arguments = self._arguments(entry.arguments(args), {})
        return self._dispatcher("jvp", arguments)(arguments, tangent)

    @nests
    def jacobian(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The derivative of each number of the result in each number of the argument.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        jacobian
            An array of shape `result.shape + argument.shape`, or a sparse matrix with `sparsity`.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.jacobian(np.array([1.0, 2.0]))
        array([[ 3.,  0.],
               [ 0., 12.]])
        """
        arguments = self._arguments(args, kwargs)
        return self._dispatcher("jacobian", arguments)(arguments, *filter(None, [self._sparsity]))

    @nests
    def hessian(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The second derivatives of a real scalar result.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        hessian
            An array of shape `argument.shape + argument.shape`, or a sparse matrix with `sparsity`.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> float(cube.hessian(2.0))
        12.0
        """
        arguments = self._arguments(args, kwargs)
        return self._dispatcher("hessian", arguments)(arguments, *filter(None, [self._sparsity]))

    @nests
    def hvp(self, args: Sequence[Any], v: Any) -> Any:
        """The Hessian times a vector, at about twice the cost of a gradient.

        Parameters
        ----------
        args : tuple
            The function's arguments.
        v
            The vector, with the structure of the gradient.

        Returns
        -------
        product
            It has the structure of the gradient.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.hvp((2.0,), 0.5)
        6.0
        """
        arguments = self._arguments(entry.arguments(args, "hvp"), {})
        return self._dispatcher("hvp", arguments)(arguments, v)

    @nests
    def taylor(self, args: Sequence[Any], direction: Any, order: int) -> Any:
        """The result and its derivatives along a direction, not divided by factorials.

        Parameters
        ----------
        args : tuple
            The function's arguments.
        direction
            It has the structure of the `wrt` argument.
        order : int
            The highest order.

        Returns
        -------
        tuple
            The derivatives from order 0 to `order`.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> cube.taylor((2.0,), 1.0, 3)
        (8.0, 12.0, 12.0, 6.0)
        """
        arguments = self._arguments(entry.arguments(args, "taylor"), {})
        return self._dispatcher("taylor", arguments, checked_order(order))(arguments, direction, order)

    def source(self, mode: str, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The text of the module that a method runs for such arguments, if the function can be compiled whole.

        Parameters
        ----------
        mode : str
            The name of the method. For "taylor" the order is 4.
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        str

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> print(cube.source("grad", 2.0))
        # Written by adjoin ...
        """
        if not isinstance(mode, str) or mode not in MODES:
            cure = 'It comes before the arguments: source("grad", x)'
            raise AdjoinError(f"the mode must be one of {', '.join(MODES)}, not {mode!r}.\n{cure}")
        arguments = self._arguments(args, kwargs)
        request = self._request(mode, len(arguments), USUAL_ORDER if mode == "taylor" else 1)
        return source(request, arguments)

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Which lines have derivatives, what reverse mode keeps of each, and which are left to the interpreter.

        For a function that is recorded: why it is, and which of the functions that it calls are compiled.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        str
            A table, and the size of the tape.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> print(cube.explain(2.0))
        line ... derivative ... runs
        ... active ...
        """
        arguments = self._arguments(args, kwargs)
        return self._dispatcher("vjp", arguments).explain(arguments)

    def check(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Compare forward mode, reverse mode and finite differences.

        Raises AdjoinError if they disagree, or if the value or the gradient is not finite: then it names the line.

        Parameters
        ----------
        *args, **kwargs
            The function's arguments. They are not changed.

        Returns
        -------
        str
            A table of the three, with a verdict for each row.

        Examples
        --------
        >>> cube = adjoin.differentiate(lambda x: x**3)
        >>> print(cube.check(2.0))
        argument  reverse  forward  differences ... verdict
        x         12       12       12 ... ok
        """
        from adjoin.compiler.check.report import check  # slow to import

        arguments = self._arguments(args, kwargs)
        return check(self._request("vjp", len(arguments)), arguments)


method_type.register(Differentiable)


def refuse_options(unknown: dict[str, Any]) -> None:
    if unknown:
        raise TypeError(
            f"differentiate has no option {', '.join(unknown)}. "
            "It has: wrt, aux, backend, sparsity, memory, progress, holomorphic."
            "\nwrt chooses the arguments, by name or position, and aux=True sets a second result apart."
        )


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise AdjoinError(f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {backend!r}")
