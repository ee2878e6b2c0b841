"""Recognises the nests that the runtime has a routine for."""

from adjoin.compiler.ir.contents import surely_apart
from adjoin.compiler.ir.nodes import Callee, Const, Load, Loop, Store, Value

CLEAR, COPY = Callee("clear"), Callee("copy_to")


def idiom(loop: Loop) -> tuple[Callee, list[Value]] | None:
    """The call that does the same as a nest that clears or copies a whole array."""
    nest = [loop]
    while len(ops := nest[-1].body.ops) == 1 and isinstance(ops[0], Loop):
        nest.append(ops[0])
    if not ops or not isinstance(store := ops[-1], Store) or store.add:
        return None
    if any(each.results for each in nest):
        return None

    def is_whole(access: Load | Store) -> bool:
        fits = all(map(Loop.spans, nest, access.array.shape)) and access.array.type is store.array.type
        return fits and access.array.type.contiguous and access.indices == [each.index for each in nest]

    if len(ops) == 1 and is_whole(store) and isinstance(store.value, Const) and repr(store.value) in ("0", "0.0", "0j"):
        return CLEAR, [store.array]
    if len(ops) == 2 and isinstance(load := ops[0], Load) and store.value is load.result:
        if is_whole(store) and is_whole(load) and surely_apart(load.array, store.array):
            return COPY, [load.array, store.array]
    return None
