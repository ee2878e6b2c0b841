"""Classes of the library that stand, in traced code, for those of NumPy and SciPy. Their methods are traced."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import refuse


class Model:
    """What a subclass does not define is refused, and so is returning an instance or assigning to its fields.

    With `__array__`, an instance can be given to `np.asarray` and its like. `_get_attribute` and `_set_attribute` serve
    the names that it does not define. With `_remade`, which gives a function and its arguments, an instance can be
    handed to the interpreter.
    """

    _is_sequence = False  # whether a loop over it goes by `__len__` and `__getitem__`

    def _real_class(self) -> Any:
        """What `type` and `isinstance` see in the user's code."""
        refuse("the class of this object is not known")

    def __bool__(self) -> bool:
        refuse("the truth value of this object is not supported")


class NumPyMatrix(Model):
    """An `np.matrix`, as far as it takes to get an array out of one."""

    def __init__(self, array: Any) -> None:
        self.A, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, 2

    def _real_class(self) -> Any:
        return np.matrix

    def __array__(self) -> Any:
        return self.A

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    @property
    def T(self) -> Any:
        return NumPyMatrix(self.A.T)

    def ravel(self) -> Any:
        return NumPyMatrix(self.A.ravel()[None])

    def flatten(self) -> Any:
        return NumPyMatrix(self.A.flatten()[None])

    def sum(self) -> Any:
        return self.A.sum()
