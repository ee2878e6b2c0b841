"""Brings a stored blueprint up to date when its functions have only moved, or their comments have changed.

Assumes that their fingerprints match, and that text names a line only as `Site.short`, or as its file and then its
number. Guarantees that the text keeps its number of lines, and that none of the user's own strings changes: a blueprint
with one that may look like such a name is not moved at all.
"""

import ast
import bisect
import linecache
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any, NamedTuple

from adjoin.compiler.base.errors import Site
from adjoin.compiler.base.spelling import literal
from adjoin.compiler.signature import bytecode
from adjoin.compiler.signature.variant import Blueprint, Span

STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
# A comment, a docstring, or literals that Python joins, with the number that may follow them.
TOKEN = re.compile(rf'(?P<comment>#.*)|"""(?s:.*?)"""|(?P<strings>{STRING}(?:\s+{STRING})*)(?P<number>,\s+\d+\b)?')
BARE_SUFFIX = r"(?<!\w)\.py\b"  # from which a program may build the name of a file


class _Lost(Exception):
    """A line cannot be found again for sure."""


class _Move(NamedTuple):
    old: Site
    new: Site


def _span(code: CodeType) -> Span:
    lines = bytecode.lines_of(code)
    texts = linecache.getlines(code.co_filename)[lines[0] - 1 : lines[-1]]
    return Span(code.co_filename, lines, [text.strip() for text in texts])


def _codes(values: Iterable[object]) -> list[CodeType]:
    return [value for value in values if isinstance(value, CodeType)]


def _spellings(file: str) -> set[str]:
    """The places of the interpreter's calls have no spaces."""
    return {name := os.path.basename(file), name.replace(" ", "_")}


def key_of(code: CodeType | None) -> object:
    """What stays as a function moves. A file that is not on disk is a notebook's cell, which each edit renames."""
    return code and (bytecode.digest(code), os.path.isfile(code.co_filename) and code.co_filename)


def anchored(plan: Blueprint, expected: Sequence[object], strings: Iterable[str]) -> Blueprint:
    """With all that `relocated` needs. `strings` has the user's text that reached the trace other than as code."""
    spans = [_span(code) for code in _codes(expected)]
    inner = (each for code in _codes(expected) for each in bytecode.nested(code))
    values = [value for code in inner for value in bytecode.constants(code)[1] if not isinstance(value, CodeType)]
    names = {name for span in spans if span.texts for name in _spellings(span.file)}
    names |= {literal(name)[1:-1] for name in names} | {repr(name)[1:-1] for name in names}
    lookalike = re.compile("|".join([BARE_SUFFIX, *map(re.escape, names)]))
    return replace(plan, spans=spans, movable=not any(map(lookalike.search, [repr(values), *strings])))


def relocated(plan: Blueprint, found: Sequence[object], is_code: bool = True) -> Blueprint | None:
    """For what its tests have `found`, or None if it will not serve. Its text is Python, or else a message."""
    for file in {code.co_filename for code in _codes(found)}:
        linecache.checkcache(file)
    spans = [_span(code) for code in _codes(found)]
    if spans == plan.spans:
        return plan
    try:
        if not plan.movable:
            raise _Lost
        mover = _Mover(plan.spans, spans)
        return replace(
            plan,
            text=mover.code(plan.text) if is_code else mover.message(plan.text),
            observed=mover.code(plan.observed),
            watcher=mover.message(plan.watcher),
            warnings=[mover.message(text) for text in plan.warnings],
            obstacles=[mover.message(text) for text in plan.obstacles],
            spans=spans,
        )
    except _Lost:
        # If nothing has moved, the files have been edited or removed since they were imported.
        return plan if all(old[:2] == new[:2] for old, new in zip(plan.spans, spans)) else None


def _has_same_code(old: str, new: str) -> bool:
    """Whether two lines differ at most in a comment. Had they differed in a string, so would their fingerprints."""
    cuts = range(len(os.path.commonprefix([old, new])), -1, -1)
    return any(all(text[cut:].lstrip()[:1] in ("", "#") for text in (old, new)) for cut in cuts)


def _follow(old: Span, new: Span, line: int) -> _Move:
    """A line with no step of its own, such as `else:`, is looked for between the nearest that have one."""
    k, text = bisect.bisect_left(old.lines, line), old.texts[line - old.lines[0]]
    if old.lines[k] == line:
        candidates = range(new.lines[k], new.lines[k] + 1)
    else:
        candidates = range(new.lines[k - 1] + 1, new.lines[k])
    texts = dict(zip(candidates, new.texts[candidates.start - new.lines[0] : candidates.stop - new.lines[0]]))
    if len(found := [number for number in texts if _has_same_code(text, texts[number])]) != 1:
        raise _Lost
    return _Move(Site(old.file, line, text, ""), Site(new.file, found[0], texts[found[0]], ""))


class _Mover:
    """Rewrites what names or quotes the lines of some functions."""

    def __init__(self, old: Sequence[Span], new: Sequence[Span]) -> None:
        self.files = {span.file for span in old if span.texts}
        if any(before != after for before, after in zip(old, new) if not before.texts):
            raise _Lost
        self.holders = defaultdict[tuple[str, int], list[tuple[Span, Span]]](list)
        for before, after in zip(old, new):
            for name in {before.file, *_spellings(before.file)}:
                for line in range(before.lines[0], before.lines[0] + len(before.texts)):
                    self.holders[name, line].append((before, after))
        names = sorted({name for file in self.files for name in _spellings(file)}, key=len, reverse=True)
        self.mention = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, names)) or '(?!)'}):(\d+)")
        self.moves: dict[tuple[str, int], _Move] = {}
        self.previous = ""  # the last string of the code

    def move(self, name: str, line: int) -> _Move:
        if (name, line) not in self.moves:
            moves = [_follow(old, new, line) for old, new in self.holders[name, line]]
            # Two files may have one name, and a comment in the line may name another.
            if len(set(moves)) != 1 or self.mention.search(moves[0].old.text):
                raise _Lost
            self.moves[name, line] = moves[0]
        return self.moves[name, line]

    def mentioned(self, match: re.Match[str]) -> _Move:
        return self.move(match[1], int(match[2]))

    def renamed(self, text: str) -> str:
        def short(match: re.Match[str]) -> str:
            old, new = self.mentioned(match)
            return new.short if match[0] == old.short else new.short.replace(" ", "_")

        return self.mention.sub(short, text)

    def message(self, text: str) -> str:
        """It may quote a line right after the line's name, or in an indented row below."""
        rows, moves = [], list[_Move]()
        for row in text.split("\n"):
            moves += map(self.mentioned, self.mention.finditer(row))
            rows.append(self.requoted(row, moves))
        return "\n".join(rows)

    def requoted(self, row: str, moves: Sequence[_Move]) -> str:
        for old, new in reversed(moves):
            for before, after in ((old.text, new.text), (old.quoted, new.quoted)):
                head = row.removesuffix(before)
                if head != row and (head.isspace() or head.endswith(f"{old.short}: ")):
                    return self.renamed(head) + after
        return self.renamed(row)

    def comment(self, text: str) -> str:
        """Its quotation may have been cut short."""
        if (match := self.mention.search(text)) and text[match.end() :].startswith(": "):
            old, new = self.mentioned(match)
            head, quotation = text[: match.end() + 2], text[match.end() + 2 :]
            if old.text != new.text and old.text.startswith(quotation.removesuffix("...")):
                return self.renamed(head) + new.text
        return self.renamed(text)

    def code(self, text: str) -> str:
        return TOKEN.sub(self.token, text)

    def token(self, match: re.Match[str]) -> str:
        if not match["strings"]:
            return self.comment(match[0]) if match["comment"] else match[0]
        parts = re.split(f"({STRING})", match["strings"])
        pieces: list[Any] = [ast.literal_eval(part) if "\\" in part else part[1:-1] for part in parts[1::2]]
        value, number = "".join(pieces), match["number"] or ""
        previous, self.previous = self.mention.fullmatch(self.previous), value
        if value in self.files and number:
            place = self.move(value, int(number[1:])).new
            new, number = place.file, re.sub(r"\d+", str(place.line), number)
        elif previous and value == self.mentioned(previous).old.text:
            new = self.mentioned(previous).new.text
        else:
            new = self.message(value)
        if new != value:
            for k, piece in enumerate(pieces, 1):
                size = len(piece) if k < len(pieces) else len(new)
                parts[2 * k - 1], new = literal(new[:size]), new[size:]
        return "".join(parts) + number
