"""Finds the sweeps that `runtime.device.graphs` may run as one CUDA graph. Assumes the output of `offload`."""

from collections.abc import Iterator

from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.ir.nodes import Block, Call, Function, Launch, Loop, Op

GRAPHS = "graphs"  # for ADJOIN_DISABLE
# The runtime's functions that only compute sizes, or whose work a recording sees.
RECORDED = set("grid blocks_for total scan linear_scan apply_extremes apply_in_order cell clear copy_to fetch".split())


def _on_host(block: Block) -> Iterator[Op]:
    for op in block.ops:
        yield op
        for inner in () if isinstance(op, Launch) else op.blocks:
            yield from _on_host(inner)


def is_replayable(function: Function) -> bool:
    """Whether a whole sweep launches kernels in a loop that does not wait, and only reads its arguments."""
    ops = list(_on_host(function.body))
    calls = [op for op in ops if isinstance(op, Call)]
    if any(op.callee.body or op.callee.name not in RECORDED for op in calls):
        return False
    if any(op.callee.name == "fetch" and op.block is not function.body for op in calls):
        return False
    if not any(isinstance(each, Launch) for op in ops if isinstance(op, Loop) for each in op.walk()):
        return False
    memory = Memory(function)
    inputs = memory.union(function.body.params)
    return not any(memory.writes(op) & inputs for op in function.body.ops)
