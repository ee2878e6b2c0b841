from adjoin.compiler.ir.nodes import Load, Store
from adjoin.compiler.optimise import row_tiles, sieve, unroll_and_jam, wavefront
from adjoin.runtime.codegen import tiles


def jam_every_nest(patch):
    """Whether it pays or not, and in so few lanes that small loops have several groups."""
    patch.setattr(unroll_and_jam._Plan, "burden", lambda *_: 0)
    patch.setattr(unroll_and_jam, "FEWEST_TRIPS", 2)
    patch.setattr(unroll_and_jam, "MOST_LANES", 2)


def updates_in_place(outer, inner):
    stored = {op.array for op in inner.walk() if isinstance(op, Store)}
    return any(isinstance(op, Load) and op.array in stored for op in inner.walk())


def reorder_every_nest(patch):
    """Whether it pays or not, and in parts so small that a small loop has several."""
    patch.setattr(wavefront, "_pays", updates_in_place)
    patch.setattr(wavefront, "ROWS", 2)
    patch.setattr(sieve._Plan, "pays", lambda _: True)
    patch.setattr(sieve, "STRIP", 3)
    patch.setattr(sieve, "FEWEST_TRIPS", 2)
    patch.setattr(row_tiles, "FEWEST_WINDOWS", 1)
    patch.setattr(tiles, "_room", lambda: 0)
