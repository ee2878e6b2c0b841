"""What a new variant may do besides computing, and so whether its first run could be given up, or be checked."""

from dataclasses import dataclass

from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from adjoin.compiler.backend.derivative import Derivative
from adjoin.compiler.base.code import Code, External
from adjoin.compiler.base.effort import HASTY
from adjoin.compiler.base.errors import describe
from adjoin.compiler.driver.changing import Draft
from adjoin.compiler.driver.cost_model import Footprint
from adjoin.compiler.frontend.python.python_calls import IF_HEARD
from adjoin.compiler.ir.nodes import Call, If, Op, Value
from adjoin.compiler.ir.subroutines import all_ops
from adjoin.compiler.route.reach import Reach, is_kernel_class
from adjoin.compiler.signature.request import Request
from adjoin.runtime import interpreted


@dataclass(frozen=True)
class Conduct:
    """A call is *unseen* until a run has shown its kind of result. What follows it may yet be refused."""

    obstacle: str = ""  # why something that cannot be taken back would happen before that is known
    speaks_early: bool = False  # whether a print or a log comes before an unseen call
    acting: frozenset[str] = frozenset()  # the lines of the interpreter's calls that cannot be taken back
    is_pure: bool = False  # whether a plain call would change nothing but copies of the arguments
    seconds: float = 0.0  # that the compiler took, before Numba
    calls_numba: bool = False
    writes_arguments: bool = False
    is_single: bool = False  # whether it computes in single precision


def survey(draft: Draft, request: Request) -> Conduct:
    derivative = draft.derivative
    interface, ops = derivative.interface, list(all_ops(derivative.primal))
    calls = [op for op in ops if isinstance(op, Call) and op.callee.lasts]
    if interface.dynamic:
        return _of_calls(derivative, calls)
    written = [leaf.origin for leaf in interface.leaves if leaf.written]
    paths = [*(origin.path for origin in written), *interface.written_objects]
    is_quiet = all(call.callee.name == "warn" for call in calls)  # a plain call's warnings can be ignored
    is_ordinary = not (request.in_place or request.blame or interface.communicates or interface.approximates)
    is_for_a_device = interface.on_device or any(map(is_kernel_class, draft.expected))
    return Conduct(
        is_pure=is_quiet and is_ordinary and not is_for_a_device and not any(x.startswith("__") for x in paths),
        seconds=draft.seconds,
        calls_numba=any(isinstance(each, (Dispatcher, DUFunc)) for each in draft.expected),
        writes_arguments=bool(paths),
        is_single=any(value.type.dtype.char in "fF" for op in ops for value in op.results),
    )


def _of_calls(derivative: Derivative, calls: list[Call]) -> Conduct:
    body, leaves = derivative.primal.body, derivative.interface.leaves
    footprint, position = Footprint(derivative.primal, leaves), {op: k for k, op in enumerate(body.walk())}
    objects = {param: leaf.example for param, leaf in zip(body.params, leaves) if leaf.opaque}
    speaking = [call for call in calls if _speaks(call)]
    acting = [call for call in calls if call not in speaking and _acts(call, objects)]
    lines = frozenset(call.site.short.replace(" ", "_") for call in acting if call.site)

    def may_run(op: Op) -> bool:
        """Unless a flag or a number among the arguments rules it out."""
        branches = [(block.owner, block) for block in op.block.outward() if isinstance(block.owner, If)]
        return all(footprint.number(owner.args[0]) != owner.blocks.index(block) for owner, block in branches)

    def precedes(one: Op, other: Op) -> bool:
        loops = [block.owner for block in one.block.outward() if block.owner and block.owner.repeats]
        return min(position[each] for each in (one, *loops)) <= position[other]

    speaking, acting = list(filter(may_run, speaking)), list(filter(may_run, acting))
    unseen = [call for call in calls if call.callee.foreign and call.callee.foreign.unseen and may_run(call)]
    speaks_early = any(precedes(one, call) for one in speaking for call in unseen)
    for call in unseen:
        # A muted run has to be made again, wherever it ends.
        if first := next((one for one in acting if speaks_early or precedes(one, call)), None):
            return Conduct(_obstacle(call, first), acting=lines)
    return Conduct("", speaks_early, lines)


def _speaks(call: Call) -> bool:
    """Whether it is a print, a warning or a log's message, all of which a session can mute."""
    if call.callee.foreign is None:
        return not call.callee.message
    return any(isinstance(line, Code) and IF_HEARD in line.outline for line in call.callee.body)


def _acts(call: Call, objects: dict[Value, object]) -> bool:
    """An object from outside that is not given directly may have come through an earlier call."""
    if call.callee.foreign is None or not call.callee.foreign.why:
        return call.callee.message
    codes = [line for line in call.callee.body if isinstance(line, Code)]
    things = [part.thing for code in codes for part in code.parts if isinstance(part, External)]
    outline = "".join(code.outline for code in codes)
    if "__globals__" in outline:  # a global is read or assigned to, and the function is there only to find it
        return False
    if "interpreted.held" in outline:
        things += [x for x in objects.values() if not interpreted.is_communicator(x)]
    return Reach(things, [call.callee.name, *_words(outline)]).may_act()


def _words(outline: str) -> list[str]:
    """The names in the source of a local function that the call is given."""
    source = outline.partition("interpreted.maker(")[2]
    return "".join(x if x.isalnum() or x == "_" else " " for x in source.replace("\\n", " ")).split()


def _obstacle(unseen: Call, acting: Call) -> str:
    foreign = unseen.callee.foreign
    assert foreign is not None
    where = "it" if acting is unseen or acting.site is None else acting.site.short
    reason = f"{foreign.why}. Only a run would show what it gives, and {where} may have effects"
    return describe(foreign.site or unseen.site, reason, HASTY)
