"""Arithmetic on IR scalars with Python's operators, so that a derivative reads like its formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Union

from adjoin.compiler.ir.nodes import Const, Value, constant
from adjoin.compiler.ir.types import BOOL

if TYPE_CHECKING:
    from adjoin.compiler.ir.builder import Builder

Operand = Union["Term", complex]


def function(name: str) -> Callable[..., "Term"]:
    """The primitive as a function of terms. Plain numbers take the type of the last term that is not a condition."""

    def call(*operands: Operand) -> Term:
        terms = [operand for operand in operands if isinstance(operand, Term)]
        like = next((term for term in reversed(terms) if term.value.type is not BOOL), terms[0])
        return Term(like.b, like.b.apply(name, *map(like.lift, operands)))

    return call


def _operator(name: str, flipped: bool = False) -> Callable[["Term", Operand], "Term"]:
    return lambda self, other: function(name)(other, self) if flipped else function(name)(self, other)


@dataclass(eq=False)
class Term:
    b: "Builder"
    value: Value

    def lift(self, operand: Operand) -> Value:
        return operand.value if isinstance(operand, Term) else constant(operand, self.value.type)

    def like(self, other: "Term") -> "Term":
        """This term, converted to the other's type."""
        return Term(self.b, self.b.cast(self.value, other.value.type))

    @property
    def is_complex(self) -> bool:
        return self.value.type.is_complex

    @property
    def is_negative(self) -> bool:
        """Whether it is a negative constant."""
        return isinstance(self.value, Const) and self.value.value < 0

    def __neg__(self) -> "Term":
        return function("neg")(self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __pow__, __gt__, __lt__, equals = _operator("pow"), _operator("gt"), _operator("lt"), _operator("eq")
