"""Adds a launch of a hand-written kernel to a function, as plain loops, loads and stores."""

import functools

from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.parallel.atomic_logs import launch_with_logs
from adjoin.compiler.parallel.atomics import lower_atomics, refuse_waiting, take_turns
from adjoin.compiler.parallel.barriers import spread
from adjoin.compiler.parallel.thread_code import ThreadCode
from adjoin.compiler.parallel.warps import lower_warps


def launch(b: Builder, code: ThreadCode, device: bool) -> None:
    """Without a `device` all threads run in turn, so no atomic needs a log."""
    refuse_waiting(code)
    if not (device and launch_with_logs(b, code, functools.partial(_run, b))):
        _run(b, code)


def _run(b: Builder, code: ThreadCode) -> None:
    start = len(b.block.ops)
    spread(b, lower_warps(b, lower_atomics(b, code)))
    take_turns(b.block.ops[start:])
