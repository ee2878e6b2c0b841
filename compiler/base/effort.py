"""How much tracing one call has taken, and how much it may take where the function could be recorded instead."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from adjoin.compiler.base import limits
from adjoin.compiler.base.errors import Site, Unsupported, refusal

# In the steps that `Builder` counts, of which a second holds about 3,000.
START = 100  # what a trace costs before its first step
PATIENCE = 4_000
TRACES = 6  # a longer function may be traced this many times, which takes about as long as compiling it
LONGEST, MOST = 20_000, 40_000  # for one trace, and for all
LARGE = 8_000  # so long a function is worth compiling only if its loops run long
SHORT_RUN = 200_000  # operations
HASTY = 'The compiler stopped short of a refusal, so backend="cpu" may take it.'


@dataclass(eq=False)
class Effort:
    """`code` has the code of each function that a trace has reached, by its path, also if the trace was refused.

    `fallbacks` has the calls that could not be traced, so that a limited effort is not spent on finding them again.
    """

    is_limited: bool = False
    runs_long: bool = False  # whether a trace has shown loops that would be slow to record
    steps: int = 0
    longest: int = 0
    allowed: int = 0  # beyond the usual, for the length of the source
    code: dict[str, CodeType] = field(default_factory=dict)
    fallbacks: dict[Any, Unsupported] = field(default_factory=dict)

    def note(self, steps: int, allowed: int, code: Mapping[str, CodeType]) -> None:
        """After each trace."""
        self.steps += START + steps
        self.longest = max(self.longest, steps)
        self.allowed = max(self.allowed, allowed)
        self.code.update(code)

    def is_spent(self) -> bool:
        most = MOST + self.allowed
        if not self.runs_long:
            most = min(max(PATIENCE, TRACES * self.longest), most)
        return self.is_limited and self.steps > most

    def weigh(self, operations: float, site: Site | None) -> None:
        """After a trace that was not refused, with what a run of it takes."""
        self.runs_long |= operations > SHORT_RUN
        if self.longest > LARGE and not self.runs_long:
            reason = f"its {self.longest:,} operations would take long to compile, and none runs many times"
            raise refusal(site, reason, HASTY)

    def most_steps(self) -> int:
        """Of one trace."""
        return min(LONGEST, limits.MOST_TRACED) if self.is_limited else limits.MOST_TRACED
