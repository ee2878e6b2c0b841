"""The errors that adjoin raises itself."""

from collections.abc import Sequence
from typing import Any


class AdjoinError(Exception):
    """adjoin cannot give a right derivative for this code or these arguments. The message has the line and a cure.

    Examples
    --------
    >>> try:
    ...     adjoin.grad(lambda x: x)(np.ones(2))
    ... except adjoin.AdjoinError as error:
    ...     print(error)
    <...: a gradient needs a real scalar result...
    """

    is_misuse = False  # whether the call is wrong, however its function were differentiated
    follows_effects = False  # whether the run had done something that a second one would do again

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses take other arguments than they keep, and a process pool hangs on what it cannot unpickle."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class Mismatch(AdjoinError):
    """An emitted function was called with arguments that it was not written for. Nothing has run yet."""


class TapeTooLarge(AdjoinError):
    """Unless `memory=` has `bounded` the tape, the decorator starts again with checkpoints, in the same `session`.

    `needed` is None if the run was stopped before that was known. `obstacles` say why loops are not checkpointed.
    """

    session: Any = None

    def __init__(self, needed: int | None, limit: int, obstacles: Sequence[str] = (), bounded: bool = True) -> None:
        if not bounded:
            reason = f"the tape does not fit in the {amount_text(limit)} of memory that are free."
        elif needed is None:
            reason = f"the tape needs more than {amount_text(limit)}. `explain` gives its size."
        else:
            reason = f"memory={size_text(limit)} is too small: the tape needs {size_text(needed)}."
        super().__init__("\n".join([*obstacles, reason]))
        self.limit, self.bounded = limit, bounded


def amount_text(size: int) -> str:
    """Rounded up."""
    power = min((len(str(size)) - 2) // 3, 4) if size >= 10_000 else 0
    return f"{-(-size // 1000**power)}{['', 'k', 'M', 'G', 'T'][power]}B"


def size_text(size: int) -> str:
    """In the form that `memory=` takes."""
    return f'"{amount_text(size)}"'
