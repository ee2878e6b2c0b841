"""The comments that say which line of the source a statement computes or reverses. They stand at the ends of lines."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from adjoin.compiler.backend.wrapping import WIDTH
from adjoin.compiler.base.errors import Site

MOST_PLACES = 3  # that one comment names
SHORTEST_QUOTE = 16  # columns


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text).strip()


@dataclass(frozen=True)
class Note:
    """A statement has several `places` if it gathers the terms of several lines.

    Each is spelled as `Site.short` and any quotation comes last, so that `driver.relocation` can bring it up to date.
    """

    places: tuple[str, ...]
    reverse: bool
    quote: str = field(default="", compare=False)
    is_needed: bool = field(default=False, compare=False)  # whether it is worth a row of its own

    @classmethod
    def of(cls, sites: Sequence[Site], quoting: bool) -> "Note":
        """For the sites of a statement's operations, its own first. The reverse sweep always quotes the source."""
        sites = [site for site in sites if site.reverse] or sites[:1]
        first, places = sites[0], tuple(dict.fromkeys(site.short for site in sites))[:MOST_PLACES]
        return cls(places, first.reverse, first.text if len(places) == 1 and (quoting or first.reverse) else "")

    def fitted(self, room: int) -> str:
        """As much as these columns hold, or nothing."""
        listed = ", ".join(self.places)
        start = comment(f"reverse of {listed}" if self.reverse else listed)
        whole = f"{start}: {comment(self.quote)[2:]}" if self.quote else start
        cut = whole[: max(room - 3, 0)].rpartition(" ")[0]
        choices = whole, *[f"{cut} ..."] * (len(cut) >= len(start) + SHORTEST_QUOTE), start, comment(listed)
        return next((text for text in (*choices, comment(self.places[0])) if len(text) <= room), "")


class Noted(str):
    """A simple statement that has a comment."""

    note: Note


def with_note(rows: list[str], note: Note | None, indent: str) -> list[str]:
    """A statement's rows, with the comment after the first or the last, or else above."""
    if note is None:
        return rows
    room, position = max((WIDTH - 2 - len(rows[k]), k) for k in (0, len(rows) - 1))
    if text := note.fitted(room):
        return [f"{row}  {text}" if k == position else row for k, row in enumerate(rows)]
    text = note.fitted(WIDTH - len(indent)) if note.is_needed else ""
    return [indent + text, *rows] if text else rows
