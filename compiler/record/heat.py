"""Finds the functions that fill the tape, by looking at the stack after every so many entries."""

import sys
from collections import Counter
from types import CodeType, FrameType

from adjoin.compiler.record.sites import OWN

Name = tuple[str, str]  # a function's file and qualified name, which its twin has too
INTERVAL = 1 << 12  # entries
HOT = 32  # samples: by then, recording has taken about as long as compiling would

samples = Counter[Name]()
long_running = set[Name]()  # those of which one call has spanned two samples


def name_of(code: CodeType) -> Name:
    return code.co_filename, code.co_qualname


class Sampler:
    def __init__(self) -> None:
        self._last: list[FrameType] = []

    def sample(self, outermost: FrameType | None) -> list[Name]:
        """The functions that have just become hot."""
        frames, frame = [], sys._getframe(1)
        while frame is not outermost and frame.f_back is not None:
            if not frame.f_code.co_filename.startswith(OWN):
                frames.append(frame)
            frame = frame.f_back
        long_running.update(name_of(each.f_code) for each in frames if each in self._last)
        self._last, names = frames, {name_of(each.f_code) for each in frames}
        samples.update(names)
        return [name for name in names if samples[name] == HOT]
