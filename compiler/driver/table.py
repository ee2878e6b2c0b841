"""Text in columns, for people to read."""

from collections.abc import Sequence


class Table(str):
    """Text that a prompt shows as it is, without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def tabulated(rows: Sequence[Sequence[str]]) -> Table:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return Table("\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows))
