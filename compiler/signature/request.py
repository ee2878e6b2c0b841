"""What is asked of the compiler."""

import inspect
import numbers
import os
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from adjoin.compiler.base import lock
from adjoin.compiler.base.effort import Effort
from adjoin.runtime import entry
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import Outcome
from adjoin.runtime.jacobians import Sparsity

MODES = "grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian", "hvp", "taylor", "value"
DIRECT = "grad", "value_and_grad", "value"  # these are one call of compiled code, on the arguments alone
DIRECTED = "jvp", "hvp", "taylor"  # these take the arguments as one tuple, and then a direction
FORWARD = "jvp", "taylor", "value"
SECOND = "hvp", "hessian"
USUAL_ORDER = 4  # of Taylor mode, where the source is asked for with none
HIGHEST_ORDER = 170  # a float cannot hold a larger factorial
BACKENDS = "auto", "cpu", "cuda", "python", "record"
Observed = dict[str, tuple[Outcome, ...]]  # what each call that is left to the interpreter has been seen to give


class UsageError(Exception):
    """The command line is wrong."""


def _listed(variable: str) -> frozenset[str]:
    return frozenset(os.environ.get(variable, "").replace(",", " ").split())


def checked_order(order: Any) -> int:
    if (whole := entry.order(order)) > HIGHEST_ORDER:
        raise AdjoinError(f"the order is {order}, and the highest that adjoin takes is {HIGHEST_ORDER}")
    return whole


def checked_memory(memory: Any) -> int | None:
    """In bytes. A unit such as "MB" counts in thousands, and one such as "MiB" in 1024s."""
    if isinstance(memory, str) and (found := re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(I?))?B?\s*", memory.upper())):
        memory = float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " ")
    if memory is not None and (
        isinstance(memory, bool) or not isinstance(memory, numbers.Real) or not 0 < float(memory) < 2**62
    ):
        raise AdjoinError(f'memory must be a positive number of bytes, or a size such as "2GB", not {memory!r}')
    return None if memory is None else int(float(memory))


class Options(NamedTuple):
    """What decides the meaning of a derivative. `single` says that `wanted` was one item, not a tuple."""

    wanted: tuple[str | int, ...]
    single: bool
    aux: bool
    sparse: bool = False
    holomorphic: bool = False

    @classmethod
    def of(cls, wrt: Any, aux: bool, sparse: bool = False, holomorphic: bool = False) -> "Options":
        single = not isinstance(wrt, (tuple, list))
        return cls((0 if wrt is None else wrt,) if single else tuple(wrt), single, aux, sparse, holomorphic)

    def resolve(self, names: list[str], function: str, bound: bool = False) -> tuple[str, ...]:
        """The names of the wanted parameters. A position does not count `self`."""
        counted = names[1:] if (bound or names[:1] == ["self"]) and names[1:] else names
        found = []
        for item in self.wanted:
            if item not in names and not (type(item) is int and -len(counted) <= item < len(counted)):
                raise AdjoinError(
                    f"wrt={item!r}, but the parameters of {function} are: {', '.join(names) or 'none'}\n"
                    "Give a name, a position, or a tuple of them. Make a global a parameter first."
                )
            found.append(item if isinstance(item, str) else counted[item])
        if not found or len(set(found)) < len(found):
            raise AdjoinError("wrt must name at least one parameter, and none twice")
        return tuple(found)


@dataclass(frozen=True)
class InPlace:
    """For `autodiff`: an object that is met twice is one, and the result also tells what became of the arguments.

    Arrays that overlap are views of further parameters: `views` has, by the id of each, that parameter's name and
    its offset, shape and strides in elements. `pattern` says all this in terms of paths.
    """

    pattern: tuple[Any, ...]
    views: dict[int, tuple[str, int, tuple[int, ...], tuple[int, ...]]]
    hidden: int  # how many parameters there are for the views


@dataclass(frozen=True)
class Request:
    """`single` says that `wrt` was one name, not a tuple. `disabled` names passes to leave out, to test or debug,
    or "record" for the recorded path.

    `order` is that of Taylor mode. With a `width`, jvp and vjp take and give a tuple of that many directions.
    With `blame`, they raise when a NaN or an infinity reaches their results, and say where it began.
    """

    function: Any
    name: str
    signature: inspect.Signature
    mode: str
    wrt: tuple[str, ...]
    single: bool
    aux: bool
    backend: str
    in_place: "InPlace | None" = None
    blame: bool = False
    order: int = 1
    width: int = 0
    sparsity: Sparsity | Literal["auto"] | None = None
    holomorphic: bool = False
    memory: int | None = None
    progress: bool = False
    observed: Observed = field(default_factory=dict)
    varying: frozenset[str] = frozenset()  # the paths of what would be a constant, but keeps changing
    disabled: frozenset[str] = field(default_factory=lambda: _listed("ADJOIN_DISABLE"))
    recursion_limit: int = field(default_factory=lock.recursion_limit)
    effort: Effort = field(default_factory=Effort)

    def call(self, arguments: Sequence[Any]) -> Any:
        """The plain function's result, given one value for each parameter."""
        bound = inspect.BoundArguments(self.signature, OrderedDict(zip(self.signature.parameters, arguments)))
        return self.function(*bound.args, **bound.kwargs)

    def key(self) -> tuple[Any, ...]:
        """All but the function, of which guards tell what matters."""
        parameters = [(each.name, each.kind.name) for each in self.signature.parameters.values()]
        options = self.mode, self.wrt, self.single, self.aux, self.backend, self.in_place and self.in_place.pattern
        sizes = self.order, self.width, self.memory, self.progress, type(self.sparsity).__name__, self.holomorphic
        return self.name, *parameters, *options, *sizes, self.blame, self.recursion_limit, *sorted(self.disabled)


def name_of(function: Any) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    if hasattr(owner := getattr(function, "__self__", None), "_differentiable"):
        name = f"{vars(owner)['_name']}_{name}"
    return name if name.isidentifier() else "function"


def complex_refusal(mode: str, holomorphic: bool, has_complex: bool) -> tuple[str, str] | None:
    """The reason and the cure, if a mode cannot do that. The methods make a holomorphic gradient from a pullback."""
    if holomorphic and mode in ("grad", "value_and_grad", *SECOND):
        return f"{mode} cannot take holomorphic=True here", "Use jacobian, and for second derivatives nest it."
    if has_complex and not holomorphic and mode in ("jacobian", "hessian"):
        cure = "Pass the real and imaginary parts, use jvp, or take the jacobian with holomorphic=True."
        return f"a {mode.title()} needs real arguments", cure
    return None


def checked_sparsity(sparsity: Any) -> Sparsity | Literal["auto"] | None:
    if isinstance(sparsity, str) and sparsity == "auto":
        return "auto"
    return sparsity if sparsity is None or isinstance(sparsity, Sparsity) else Sparsity.of(sparsity)
