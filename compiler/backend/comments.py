"""The comments that say which line of the source a statement computes or reverses. They stand at the ends of lines."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from adjoin.compiler.backend.wrapping import WIDTH
from adjoin.compiler.base.errors import Site

MOST_LINES = 4  # that one comment names
SHORTEST_QUOTE = 24  # columns


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text).strip()


@dataclass(frozen=True)
class Note:
    """`place` is like `model.py:12`, or `model.py:12, 14` for a statement that gathers the terms of several lines."""

    place: str
    reverse: bool
    quote: str = field(default="", compare=False)

    @classmethod
    def of(cls, sites: Sequence[Site], quoting: bool) -> "Note":
        """For the sites of a statement's operations, its own first. The reverse sweep always quotes the source."""
        first = next((site for site in sites if site.reverse), sites[0])
        alike = [site for site in sites if site.reverse and site.file == first.file] or [first]
        lines = sorted(list(dict.fromkeys(site.line for site in alike))[:MOST_LINES])
        place = f"{first.short.rpartition(':')[0]}:{', '.join(map(str, lines))}"
        return cls(place, first.reverse, first.text if len(lines) == 1 and (quoting or first.reverse) else "")

    def fitted(self, room: int) -> str:
        """As much as these columns hold, or nothing."""
        start = comment(f"reverse of {self.place}" if self.reverse else self.place)
        whole = f"{start}: {comment(self.quote)[2:]}" if self.quote else start
        cut = [whole[: room - 3] + "..."] if room >= len(start) + SHORTEST_QUOTE else []
        return next((text for text in (whole, *cut, start, comment(self.place)) if len(text) <= room), "")


class Noted(str):
    """A simple statement that has a comment."""

    note: Note


def with_note(rows: list[str], note: Note | None, indent: str) -> list[str]:
    """A statement's rows. Only for the reverse sweep is a comment worth a row of its own."""
    if note is None:
        return rows
    room, position = max((WIDTH - 2 - len(rows[k]), k) for k in (0, len(rows) - 1))
    if text := note.fitted(room):
        return [f"{row}  {text}" if k == position else row for k, row in enumerate(rows)]
    text = note.fitted(WIDTH - len(indent)) if note.reverse else ""
    return [indent + text, *rows] if text else rows
