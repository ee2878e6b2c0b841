"""Which functions a recorded run read, and which it had compiled."""

import os

from adjoin.compiler.driver.table import Table
from adjoin.compiler.record.python.unknown import name_of
from adjoin.compiler.record.sites import OWN
from adjoin.compiler.record.state import Recording


def explanation(tape: Recording, reason: str) -> str:
    """`reason` is what kept the whole function from being compiled."""
    rows = [("function", "line", "runs")]
    compiled = {getattr(function, "__code__", None) for function in tape.compiled}
    codes = [code for code in tape.recorded if not code.co_filename.startswith(OWN) and code not in compiled]
    for position, code in enumerate(codes):
        why = tape.uncompiled.get(code) or (reason if not position else "its caller is recorded, and it is not hot")
        place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
        rows.append((code.co_qualname, place, f"recorded: {why.splitlines()[0]}"))
    for function, calls in tape.compiled.items():
        own = getattr(getattr(function, "py_func", function), "__code__", None)
        place = f"{os.path.basename(own.co_filename)}:{own.co_firstlineno}" if own else "-"
        rows.append(
            (own.co_qualname if own else name_of(function), place, f"compiled, {calls} call{'s' if calls != 1 else ''}")
        )
    widths = [max(len(row[k]) for row in rows) for k in range(2)]
    lines = [f"{name:{widths[0]}}  {place:{widths[1]}}  {how}" for name, place, how in rows]
    return Table("\n".join([*lines, "", f"The tape has {len(tape.entries):,} entries."]))
