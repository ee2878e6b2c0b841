"""The passes that keep a function's meaning, and the order in which they run around the transforms."""

from collections.abc import Callable
from dataclasses import dataclass

from adjoin.compiler.derive.accumulators import widen_accumulators
from adjoin.compiler.derive.loop_state import settle_states
from adjoin.compiler.ir.naming import describe
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.optimise.buffers import reuse_buffers
from adjoin.compiler.optimise.columns import store_by_columns
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.optimise.fuse import fuse, lower_maps
from adjoin.compiler.optimise.half_powers import take_roots
from adjoin.compiler.optimise.hoist import hoist, hoist_allocations
from adjoin.compiler.optimise.induction import simplify_integers
from adjoin.compiler.optimise.interchange import interchange
from adjoin.compiler.optimise.markers import drop_markers
from adjoin.compiler.optimise.peel import peel_loops
from adjoin.compiler.optimise.products import call_blas
from adjoin.compiler.optimise.reshapes import allocate_reshaped
from adjoin.compiler.optimise.row_blocks import block_rows
from adjoin.compiler.optimise.row_tiles import tile_rows
from adjoin.compiler.optimise.same_matrix import merge_passes
from adjoin.compiler.optimise.scalar_replacement import scalarise, unroll
from adjoin.compiler.optimise.scratch import elide_copies, localise, spare_zeros
from adjoin.compiler.optimise.sieve import sieve
from adjoin.compiler.optimise.stencils import gather, run_forward
from adjoin.compiler.optimise.unroll_and_jam import unroll_and_jam
from adjoin.compiler.optimise.wavefront import sweep_in_waves
from adjoin.compiler.optimise.zero_branches import skip_zeros
from adjoin.compiler.parallel.cpu_threads import spread
from adjoin.compiler.parallel.parallelise import parallelise
from adjoin.compiler.parallel.rows import share_rows
from adjoin.compiler.parallel.scans import scan_recurrences
from adjoin.compiler.parallel.scatter_to_gather import scatter_to_gather
from adjoin.compiler.parallel.single_writer import keep_one_writer


@dataclass(frozen=True)
class Pass:
    """`name` is for ADJOIN_SHOW and ADJOIN_DISABLE."""

    name: str
    run: Callable[[Function], Function]
    required: bool = False  # it cannot be disabled
    device: bool | None = None  # True: it runs only for CUDA. False: only for a CPU
    bounded: bool | None = None  # True: it runs only under a memory bound. False: only without one
    copies: bool = False  # it gives a new function, unless it has changed nothing

    def suits(self, device: bool, bounded: bool) -> bool:
        return self.device in (None, device) and self.bounded in (None, bounded)


SIMPLIFY = Pass("simplify", lambda function: Rewriter().run(function))
DEAD = Pass("dead", remove_dead)
BUFFERS = Pass("buffers", reuse_buffers, copies=True)
FUSE = Pass("fuse", fuse, copies=True)
LOWER = Pass("lower", lower_maps, required=True)
UNROLL = Pass("unroll", unroll, copies=True)
LOOP_STATE = Pass("loop_state", settle_states, required=True, bounded=True)
SCALARISE = Pass("scalarise", scalarise, copies=True)
INDUCTION = Pass("induction", simplify_integers)
HOIST = Pass("hoist", hoist)
LOCALISE = Pass("localise", localise, copies=True)
COPIES = Pass("copies", elide_copies, copies=True)
MARKERS = Pass("markers", drop_markers, required=True, copies=True)
ZERO_BRANCHES = Pass("zero_branches", skip_zeros, copies=True)
ACCUMULATORS = Pass("accumulators", widen_accumulators, required=True, copies=True)
NAMES = Pass("names", describe, required=True)
HALF_POWERS = Pass("half_powers", take_roots, copies=True)
# On a device, stencils are gathered by other means, and each thread needs its own scratch arrays.
THREADS = Pass("threads", spread, device=False)
FORWARD = Pass("forward", run_forward, device=False)
PEEL = Pass("peel", peel_loops, device=False, copies=True)
GATHER = Pass("gather", gather, device=False, copies=True)
JAM = Pass("unroll_and_jam", unroll_and_jam, device=False, bounded=False, copies=True)
PRODUCTS = Pass("products", call_blas, device=False, bounded=False, copies=True)
ZEROS = Pass("zeros", spare_zeros, device=False, copies=True)
INTERCHANGE = Pass("interchange", interchange, device=False, bounded=False, copies=True)
SIEVE = Pass("sieve", sieve, device=False, copies=True)
WAVEFRONT = Pass("wavefront", sweep_in_waves, device=False, copies=True)
ROW_TILES = Pass("row_tiles", tile_rows, device=False, copies=True)
SAME_MATRIX = Pass("same_matrix", merge_passes, device=False, copies=True)
ROW_BLOCKS = Pass("row_blocks", block_rows, device=False, bounded=False, copies=True)
RESHAPES = Pass("reshapes", allocate_reshaped, device=False, copies=True)
COLUMNS = Pass("columns", store_by_columns, device=False, bounded=False, copies=True)
ALLOCATIONS = Pass("allocations", hoist_allocations, device=False, copies=True)
PARALLELISE = Pass("parallelise", parallelise, required=True, device=True)
SCATTER_TO_GATHER = Pass("scatter_to_gather", scatter_to_gather, required=True, device=True)
SINGLE_WRITER = Pass("single_writer", keep_one_writer, required=True, device=True)
SCANS = Pass("scans", scan_recurrences, device=True, copies=True)
ROWS = Pass("rows", share_rows, device=True, copies=True)

# Before the first transform, between two, and after the last
BEFORE = (
    *(SIMPLIFY, DEAD, BUFFERS, FUSE, LOWER, UNROLL, DEAD, LOOP_STATE, SCALARISE, INDUCTION, INDUCTION, DEAD),
    *(SINGLE_WRITER, DEAD, HOIST, DEAD, LOCALISE, PARALLELISE, NAMES),
)
# For the whole of a program alone, whose outermost loops are not inside another's
WHOLE = PRODUCTS, INTERCHANGE
BETWEEN = DEAD, FUSE, LOWER, DEAD, ZERO_BRANCHES, DEAD, HOIST, DEAD, LOCALISE, COPIES, DEAD, PARALLELISE
AFTER = (
    DEAD,
    FUSE,
    LOWER,
    MARKERS,
    DEAD,
    ACCUMULATORS,
    ZERO_BRANCHES,
    DEAD,
    HOIST,
    DEAD,
    RESHAPES,
    LOCALISE,
    COPIES,
    DEAD,
)
AFTER_ON_DEVICE = PARALLELISE, SCATTER_TO_GATHER, DEAD, SCALARISE, DEAD, HOIST, DEAD, LOCALISE, DEAD
# Just before the back end
LAST = (
    *(HALF_POWERS, FORWARD, SAME_MATRIX, THREADS, PEEL, DEAD, ROW_BLOCKS),
    *(JAM, GATHER, SIEVE, WAVEFRONT, DEAD, ROW_TILES, DEAD),
    *(COLUMNS, ZEROS, ALLOCATIONS, DEAD, PARALLELISE),
)
LAST_ON_DEVICE = SCANS, DEAD, PARALLELISE, ROWS

PASSES = {each.name: each for each in (*BEFORE, *WHOLE, *BETWEEN, *AFTER, *AFTER_ON_DEVICE, *LAST, *LAST_ON_DEVICE)}
# Two choices of reverse mode can be disabled too. Without RECOMPUTE, the reverse sweep stores all that it needs.
RECOMPUTE, EARLY_REVERSAL = "recompute", "early_reversal"
SUBROUTINES = "subroutines"  # without them, every call is inlined
OPTIONAL = *(name for name, each in PASSES.items() if not each.required), RECOMPUTE, EARLY_REVERSAL, SUBROUTINES
