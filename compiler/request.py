"""What is asked of the compiler."""

import inspect
import os
import sys
from dataclasses import dataclass, field
from typing import Any

MODES = "grad", "value_and_grad", "vjp", "jvp"
BACKENDS = "auto", "cpu", "python"


class UsageError(Exception):
    """The command line is wrong."""


def _listed(variable: str) -> frozenset[str]:
    return frozenset(os.environ.get(variable, "").replace(",", " ").split())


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
    """`single` says that `wrt` was one name, not a tuple. `disabled` names passes to leave out, to test or debug."""

    function: Any
    name: str
    signature: inspect.Signature
    mode: str
    wrt: tuple[str, ...]
    single: bool
    aux: bool
    compiled: bool
    in_place: "InPlace | None" = None
    disabled: frozenset[str] = field(default_factory=lambda: _listed("ADJOIN_DISABLE"))
    recursion_limit: int = field(default_factory=sys.getrecursionlimit)

    def key(self) -> tuple[Any, ...]:
        """All but the function, of which guards tell what matters."""
        parameters = [(each.name, each.kind.name) for each in self.signature.parameters.values()]
        options = self.mode, self.wrt, self.single, self.aux, self.compiled, self.in_place and self.in_place.pattern
        return self.name, *parameters, *options, self.recursion_limit, *sorted(self.disabled)
