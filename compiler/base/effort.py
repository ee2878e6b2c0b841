"""How much tracing one call has taken, and how much it may take where the function could be recorded instead."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType

from adjoin.compiler.base import limits

# In the steps that `Builder` counts, of which a second holds about 3,000.
START = 100  # what a trace costs before its first step
PATIENCE = 4_000
TRACES = 6  # a longer function may be traced this many times, which takes about as long as compiling it
LONGEST = 20_000
LARGE = 8_000  # so long a function is worth compiling only if its loops run long
SHORT_RUN = 200_000  # operations


@dataclass(eq=False)
class Effort:
    """`code` has the code of each function that a trace has reached, by its path, also if the trace was refused."""

    is_limited: bool = False
    steps: int = 0
    longest: int = 0
    code: dict[str, CodeType] = field(default_factory=dict)

    def note(self, steps: int, code: Mapping[str, CodeType]) -> None:
        """After each trace."""
        self.steps += START + steps
        self.longest = max(self.longest, steps)
        self.code.update(code)

    def is_spent(self) -> bool:
        return self.is_limited and self.steps > min(max(PATIENCE, TRACES * self.longest), 2 * LONGEST)

    def is_large(self) -> bool:
        return self.is_limited and self.longest > LARGE

    def most_steps(self) -> int:
        """Of one trace."""
        return min(LONGEST, limits.MOST_TRACED) if self.is_limited else limits.MOST_TRACED
