"""Positions in the user's source, and refusals that point at them."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from adjoin.runtime.errors import AdjoinError

MOST_LINES, WIDEST = 20, 200  # of a message


@dataclass(frozen=True)
class Site:
    """A line of a function, and the call that led to that function."""

    file: str
    line: int
    text: str
    function: str
    caller: "Site | None" = None
    reverse: bool = False  # what is made for this line belongs to a reverse sweep

    @property
    def short(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def quoted(self) -> str:
        return self.text if len(self.text) <= WIDEST else f"{self.text[:WIDEST]} ..."


def callers(site: Site | None) -> list[Site]:
    """From the outermost line to this one."""
    return [*callers(site.caller), site] if site else []


def chained(sites: Sequence[Site], caller: Site | None) -> Site | None:
    """The last of these lines, as reached from `caller` by way of the others."""
    for site in sites:
        caller = replace(site, caller=caller)
    return caller


class Unsupported(Exception):
    """Raised where the user's line is not at hand; the front end turns it into a refusal.

    On its way out it is told its `site`, and the `calls` that it leaves, any of which the interpreter might make.
    """

    def __init__(self, reason: str, cure: str = "", places: frozenset[Hashable] = frozenset()) -> None:
        super().__init__(reason)
        self.reason, self.cure, self.places = reason, cure, places
        self.site: Site | None = None
        self.calls: list[tuple[Site | None, Hashable]] = []


def describe(site: Site | None, reason: str, cure: str = "") -> str:
    lines = [reason] if site is None else [f"{site.short}: {reason}", f"    {site.quoted}"]
    while site is not None and (site := site.caller) is not None:
        lines.append(f"  called from {site.short}: {site.quoted}")
    if len(lines) > MOST_LINES:
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = [f"  ... and {len(lines) - MOST_LINES} more calls"]
    return "\n".join([*lines, cure] if cure else lines)


class Located(str):
    """A message that names its line. With a `cure`, even an empty one, it also quotes that line and its callers."""

    site: Site | None
    reason: str
    cure: str | None

    def __new__(cls, site: Site | None, reason: str, cure: str | None = None) -> "Located":
        brief = f"{reason} ({site.short})" if site else reason
        message = super().__new__(cls, brief if cure is None else describe(site, reason, cure))
        message.site, message.reason, message.cure = site, reason, cure
        return message

    def at(self, site: Site | None) -> "Located":
        return Located(site, self.reason, self.cure)


def refusal(site: Site | None, reason: str, cure: str = "") -> AdjoinError:
    return AdjoinError(
        describe(site, reason, cure or "Write it in another way: docs/supported.md lists what adjoin knows.")
    )


class InternalError(AdjoinError):
    """The compiler itself failed at a line of the user's. It is raised from the exception, to keep its traceback."""

    def __init__(self, site: Site | None, error: Exception) -> None:
        reason = f"adjoin failed at this line ({type(error).__name__}: {error})"
        cure = (
            "If the plain function runs, this is a bug in adjoin and not in your code. Please report it with the\n"
            "traceback above. Until it is fixed, writing the line in another way may avoid it."
        )
        super().__init__(describe(site, reason, cure))
