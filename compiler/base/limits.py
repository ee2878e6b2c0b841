"""How large and how deeply nested a program may be. docs/limits.md states these numbers."""

from adjoin.compiler.base.errors import Site, describe
from adjoin.runtime.errors import AdjoinError

DEEPEST_SYNTAX = 2000  # LibCST's parser overflows the machine's stack on far deeper trees
DEEPEST_CALLS = 200
DEEPEST_BLOCKS = 300
DEEPEST_LOOPS, DEEPEST_INDENT = 20, 98  # in one emitted function: Python compiles no more
MOST_TRACED = 100_000  # operations, calls and unrolled iterations, also those that are traced again
PER_LINE = 40  # more of those for each line of the user's that is reached: a long source is no runaway
MOST_DERIVED = 400_000  # in one function

FLATTEN = "Flatten it: use a loop or a table for a long chain of cases, and name the parts of a long expression."
SHRINK = (
    "Use loops over arrays, which are not unrolled, and call a large helper from one place; "
    "or differentiate the parts separately and chain their vjp."
)


class Beyond(AdjoinError):
    """Another way of tracing would not help, and would only keep the user waiting."""


def beyond(site: Site | None, reason: str, cure: str) -> Beyond:
    return Beyond(describe(site, reason, f"{cure} See docs/limits.md."))


def too_deep(site: Site | None, what: str, most: int) -> Beyond:
    return beyond(site, f"{what} are nested more than {most} deep here", FLATTEN)


def out_of_stack(site: Site | None) -> Beyond:
    return beyond(site, "calls, blocks, expressions and data are together nested too deeply here", FLATTEN)


def too_large(site: Site | None, tracing: bool, most: int) -> Beyond:
    if tracing:
        reason = f"with its calls inlined and its loops unrolled, the function passes {most:,} operations here"
        return beyond(site, reason, SHRINK)
    reason = f"the derivative's code passes {most:,} operations here"
    return beyond(site, reason, f"Ask for a lower order: the code grows with its square. {SHRINK}")
