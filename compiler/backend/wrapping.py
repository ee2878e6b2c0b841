"""Breaks long lines of emitted code."""

import ast
import re
from collections.abc import Iterator

from adjoin.compiler.base.spelling import literal

WIDTH = 120
INDENT = "    "
STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
# Where a line may end inside brackets, loosest binding first. Operators start the next line.
BREAKS = [
    re.compile(pattern)
    for pattern in (
        "(?<=,) ",
        "(?<=:) ",
        " (?=if |else )",
        " (?=or )",
        " (?=and )",
        " (?=[|&] )",
        " (?=[<>=!]=? )",
        " (?=[+-] )",
        r" (?=(\*|//?|%) )",
    )
]
STATEMENT = re.compile(r"(if |elif |while |return |with |for .*? in |.* [-+*/|&]?= )(.*?)(:?)")


def quoted(text: str) -> str:
    """A string literal, in double quotes."""
    return literal(text)


def fitted(line: str, indent: str) -> list[str]:
    """A statement, broken inside its widest brackets if that is enough, and else inside new ones."""
    if len(indent + line) <= WIDTH:
        return [indent + line if line else ""]
    outline = _outline(line)
    if definition := re.fullmatch(r"(def \w+\()(\0*)(\).*)", outline):
        return _around(line[: definition.start(2)], line[slice(*definition.span(2))], line[definition.end(2) :], indent)
    start, stop = _widest(outline)
    roomy = stop - start >= WIDTH // 4 and len(indent) + max(start, len(line) - stop) <= WIDTH
    if (targets := outline.find(" = ")) > WIDTH - len(indent) - len(" = (") and ", " in outline[:targets]:
        return [indent + "(", *_flowed(line[:targets], indent + INDENT), *fitted(f"){line[targets:]}", indent)]
    if (parts := STATEMENT.fullmatch(outline)) and (
        not roomy or " " in parts[2] and parts[1] != "with " or stop < targets
    ):
        return _around(f"{line[: parts.end(1)]}(", line[parts.start(2) : parts.end(2)], f"){parts[3]}", indent)
    return _around(line[:start], line[start:stop], line[stop:], indent) if stop > start else [indent + line]


def _outline(text: str) -> str:
    """The text with what is in strings and in brackets blanked out."""
    depth, characters = 0, []
    for c in STRING.sub(lambda match: "$" * len(match[0]), text):
        depth -= c in ")]}" and depth > 0
        characters.append("\0" if depth else c)
        depth += c in "([{"
    return "".join(characters)


def _widest(outline: str) -> tuple[int, int]:
    spans = (match.span() for match in re.finditer("\0+", outline))
    return max(spans, key=lambda span: span[1] - span[0], default=(0, 0))


def _around(head: str, inside: str, tail: str, indent: str) -> list[str]:
    """The inside is aligned with its bracket if that takes fewer rows than a block of its own."""
    block = [indent + head, *_flowed(inside, indent + INDENT)]
    block += fitted(tail, indent) if tail.startswith(") -> ") else [indent + tail]
    margin = len(indent + head)
    if margin > 3 * WIDTH // 4:
        return block
    rows = _flowed(inside, " " * margin)
    if len(rows[-1] + tail) > WIDTH and (last := re.fullmatch(r"(.*,) (.*)", _outline(rows[-1]))):
        rows[-1:] = rows[-1][: last.end(1)], " " * margin + rows[-1][last.start(2) :]
    rows[0] = indent + head + rows[0][margin:]
    rows[-1] += tail
    return rows if len(rows) < len(block) and max(map(len, rows)) <= WIDTH else block


def _flowed(text: str, indent: str) -> list[str]:
    """Text that stands inside brackets, where a line may end at any space."""
    if len(indent + text) <= WIDTH:
        return [indent + text]
    outline = _outline(text)
    for pattern in BREAKS:
        if cuts := [match.start() for match in pattern.finditer(outline)]:
            rows = [""]
            for start, stop in zip([-1, *cuts], [*cuts, len(text)]):
                if rows[-1] and len(indent + rows[-1]) + stop - start > WIDTH:
                    rows.append("")
                rows[-1] = f"{rows[-1]} {text[start + 1 : stop]}".strip()
            return [line for row in rows for line in _flowed(row, indent)]
    if string := re.search(r"(?<![\w$])\${20,}", outline):
        head, tail = text[: string.start()], text[string.end() :]
        room = max(WIDTH - len(indent + head + tail), 20)
        rows = list(_pieces(ast.literal_eval(text[string.start() : string.end()]), room))
        rows[0] = head + rows[0]
        rows[-1] += tail
        return [indent + row for row in rows]
    start, stop = _widest(outline)
    return _around(text[:start], text[start:stop], text[stop:], indent) if stop > start else [indent + text]


def _pieces(text: str, room: int) -> Iterator[str]:
    """Literals that Python joins to this text."""
    while text:
        count = min(len(text), room)
        while len(quoted(text[:count])) > room:
            count -= 1
        count = count if count == len(text) else text.rfind(" ", count // 2, count) + 1 or count
        yield quoted(text[:count])
        text = text[count:]
