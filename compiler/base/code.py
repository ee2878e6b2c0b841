"""Python code with holes in it, for the calls that compiled code leaves to the interpreter."""

from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass

from adjoin.compiler.base.spelling import is_name, key_text


@dataclass(frozen=True)
class Placeholder:
    """Where the code for a value is yet to go."""


@dataclass(frozen=True, eq=False)
class External:
    """An object that has no literal. The back end gives it a name in the emitted module."""

    thing: object


Part = str | Placeholder | External


@dataclass(frozen=True)
class Code:
    """No text is ever searched for a hole, so the user's strings cannot be taken for one.

    Make one with `template` or `concatenate`, which join adjacent texts, so that equal code compares equal.
    """

    parts: tuple[Part, ...]

    def fill(self, pieces: Iterable["Code | str"]) -> "Code":
        """With the pieces in place of the placeholders, in order."""
        rest = iter(pieces)
        return concatenate(*[next(rest) if isinstance(part, Placeholder) else part for part in self.parts])

    def text(self, hole: Callable[[Placeholder | External], str]) -> str:
        return "".join(part if isinstance(part, str) else hole(part) for part in self.parts)

    @property
    def outline(self) -> str:
        """The text, with `{}` for each hole that is left."""
        return self.text(lambda _: "{}")


VALUE = Code((Placeholder(),))


def concatenate(*pieces: Code | Part) -> Code:
    parts: list[Part] = []
    for piece in pieces:
        for part in piece.parts if isinstance(piece, Code) else [piece]:
            if isinstance(part, str) and parts and isinstance(parts[-1], str):
                parts[-1] += part
            elif part != "":
                parts.append(part)
    return Code(tuple(parts))


def join(separator: Code | str, pieces: Iterable[Code | str]) -> Code:
    separated = [each for piece in pieces for each in (separator, piece)]
    return concatenate(*separated[1:])


def template(text: str) -> Code:
    """Each `{}` is a placeholder. The text must be the compiler's own: the user's goes in by `concatenate`."""
    return join(VALUE, text.split("{}"))


def call_code(args: Sized, keywords: Iterable[str] = (), callee: Code | str = VALUE) -> Code:
    """A call with a placeholder for each argument, after one for the callee unless that is given."""
    arguments = [VALUE] * len(args)
    for name in keywords:
        if is_name(name):
            arguments.append(concatenate(f"{name}=", VALUE))
        else:
            arguments.append(concatenate("**{", key_text(name), ": ", VALUE, "}"))
    return concatenate(callee, "(", join(", ", arguments), ")")
