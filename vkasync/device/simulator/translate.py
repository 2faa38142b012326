"""From a kernel to the Python generator that one lane runs.

Invariants:
- Every generated line belongs to one site, so an exception's line number finds the kernel's instruction.
- Kernel state is in the locals `t0`, `v0` and `p0` (temporaries, other variables, private buffers) and so on.
- No generated function nests deeper than CPython allows: what lies deeper moves to a function of its own.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any

from vkasync.device.simulator import accesses, matrices, operations, scalars, shared
from vkasync.device.simulator.faults import Fault
from vkasync.device.simulator.poison import Poison
from vkasync.device.simulator.program import (
    EXCHANGES,
    FILENAME,
    PAUSE,
    Program,
    Site,
    token,
)
from vkasync.device.simulator.variables import Variables
from vkasync.ir import nodes as ir
from vkasync.ir.convergence import meets, unvoted_branches
from vkasync.ir.nodes import Op
from vkasync.ir.tiles import MatrixStmt, QuadAccess, WideAccess

_MAX_INDENT = 60
_MAX_LOOPS = 16
_SEGMENT = f"{{b}} + ({{a}} >> {ir.SEGMENT_SHIFT - 1} & 6)"  # the index of its address in the parameters
_LOW_SUM = f"(parameters[{_SEGMENT}] + ({{a}} << {32 - ir.SEGMENT_SHIFT} & 0xFFFFFFFF))"
_INQUIRIES = {
    Op.LANE: "lane",
    Op.WORKGROUP: "group.number",
    Op.PARAMETER: "parameters[{a}]",
    Op.SEGMENT_LOW: f"{_LOW_SUM} & 0xFFFFFFFF",
    Op.SEGMENT_HIGH: f"parameters[{_SEGMENT} + 1] + ({_LOW_SUM} >> 32)",
    Op.CLOCK: "memory.read_clock()",
}
_ANSWERS = {
    Op.SHUFFLE: "OFFERS[{b}]",
    Op.BROADCAST: "OFFERS[{b}]",
    Op.BALLOT: "sum(flag << bit for bit, flag in enumerate(OFFERS[32 * {b} : 32 * {b} + 32]))",
    Op.PREFIX_SUM: "sum_of(OFFERS[: lane + 1], 'TYPE')",
    Op.LANE_MIN: "min(OFFERS)",
    Op.LANE_MAX: "max(OFFERS)",
}


def translate(kernel: ir.Kernel, *, pause_anywhere: bool) -> Program:
    """Lanes can pause before atomics, and with `pause_anywhere` before every access to device memory."""
    return _Translator(kernel, pause_anywhere).program()


@lru_cache(maxsize=16)
def _compile(source: str) -> CodeType:
    """Cached, because equal kernels are often made anew, and this is half the cost of translating one."""
    return compile(source, FILENAME, "exec")


@dataclass
class _Function:
    lines: list[tuple[str, int]] = field(default_factory=list)
    indent: int = 1
    loops: int = 0


def _require_agreement(lanes: int, width: int) -> None:
    if lanes % width:
        raise Fault(f"only {lanes} of {width} lanes take a branch that decides a collective")


class _Translator:
    def __init__(self, kernel: ir.Kernel, pause_anywhere: bool) -> None:
        self._kernel = kernel
        self._pause_anywhere = pause_anywhere
        self._variables = Variables(kernel.body)
        self._unvoted = unvoted_branches(kernel.body)
        self._buffers: dict[ir.Buffer, str] = {}
        self._matrix_sites: dict[str, matrices.MatrixSite] = {}
        self._sites = [Site(None, ir.NOWHERE, None)]
        self._endless_loop: ir.Span | None = None
        self._function = _Function()
        self._parts: list[_Function] = []

    def program(self) -> Program:
        self._body(self._kernel.body)
        self._emit(f"yield {token(len(self._sites), None)}")
        lines = [(line, 0) for line in self._prologue()]
        for part in self._parts:
            lines += part.lines
        lines += self._function.lines
        namespace = self._namespace()
        exec(_compile("\n".join(line for line, _ in lines)), namespace)
        shared_buffers = [buffer for buffer in self._buffers if buffer.shared]
        site_of_line = [0, *(site for _, site in lines)]
        return Program(
            namespace["start_lane"], self._sites, site_of_line, shared_buffers, self._variables.names
        )

    def _prologue(self) -> list[str]:
        lasting = "".join(f"{self._variables.names[var]}, " for var in self._variables.lasting)
        lines = [
            "lane = me.number; offers = group.offers; single = group.single",
            "load = memory.load; store = memory.store",
            f"stamp = lane + {shared.ONE_PHASE}",
            *(f"{name} = 0" for name in self._variables.temporaries),
        ]
        for number, name in enumerate(name for buffer, name in self._buffers.items() if buffer.shared):
            lines.append(f"{name} = group.buffers[{number}]")
            lines += [f"{name}_{part} = {name}.{part}" for part in ("values", "owners", "reads", "writes")]
        for buffer, name in self._buffers.items():
            if not buffer.shared:
                lines.append(f"{name} = [{name}_unwritten] * {buffer.length}")
        lines.append(f"({lasting}) = unassigned")
        return ["def start_lane(me, group, memory, parameters, fuel):", *(" " + line for line in lines)]

    def _namespace(self) -> dict[str, Any]:
        lasting = self._variables.lasting
        return {
            **vars(scalars),
            **self._matrix_sites,
            "require_agreement": _require_agreement,
            "require_aligned": matrices.require_aligned,
            **{f"{kind}_from_bits": function for kind, function in scalars.FROM_BITS.items()},
            **{f"{kind}_to_bits": function for kind, function in scalars.TO_BITS.items()},
            **{str(kind): accesses.Element(kind) for kind in ir.Type},
            **{op.name: update for op, update in accesses.UPDATES.items()},
            **{f"{name}_unwritten": shared.unwritten(buffer) for buffer, name in self._buffers.items()},
            "unassigned": [Poison(f"the unassigned variable {var.name!r}") for var in lasting],
        }

    def _emit(self, line: str) -> None:
        self._function.lines.append((" " * self._function.indent + line, len(self._sites) - 1))

    def _enter_site(self, instr: ir.Instr | None, span: ir.Span) -> None:
        self._sites.append(Site(instr, span, self._endless_loop))

    def _name(self, operand: ir.Operand) -> str:
        return self._variables.names[operand] if isinstance(operand, ir.Var) else operations.literal(operand)

    def _operands(self, instr: ir.Instr) -> dict[str, str]:
        names = dict(zip("abcde", map(self._name, instr.args), strict=False))
        names["t"] = "_" if instr.target is None else self._name(instr.target)
        return names

    # Control flow

    def _body(self, body: list[ir.Stmt]) -> None:
        test = None
        for position, statement in enumerate(body, 1):
            if isinstance(statement, ir.Instr):
                self._enter_site(statement, statement.span)
                test = self._test_for(statement, body[position]) if position < len(body) else None
                if test is None:
                    operands = self._operands(statement)
                    for template in self._instruction(statement):
                        self._emit(template.format_map(operands))
            elif isinstance(statement, ir.If):
                self._if(statement, test or self._branch_on(statement.condition, statement))
                test = None
            elif isinstance(statement, ir.Switch):
                self._switch(statement)
            elif isinstance(statement, ir.Loop):
                self._loop(statement)
            elif isinstance(statement, WideAccess):
                self._wide_access(statement)
            elif isinstance(statement, QuadAccess):
                self._quad_access(statement)
            elif isinstance(statement, MatrixStmt):
                self._matrix(statement)
            elif isinstance(statement, ir.Break):
                self._emit(self._break())
            else:
                raise TypeError(f"a kernel cannot hold a {type(statement).__name__}")

    def _if(self, statement: ir.If, test: str) -> None:
        if statement in self._unvoted:
            self._count_lanes(f"({test})")
            self._emit(f"require_agreement(_, {self._kernel.width})")
        self._nested(f"if {test}:", statement.then)
        if statement.otherwise:
            self._nested("else:", statement.otherwise)

    def _count_lanes(self, test: str) -> None:
        """Meeting before each branch that decides a collective keeps lanes from drifting into different iterations."""
        span = self._sites[-1].span
        self._enter_site(ir.Instr(Op.COUNT, None, (ir.TRUE,), span), span)
        self._emit(self._meeting(Op.COUNT, None)[0].format(t="_", a=test))

    def _test_for(self, instr: ir.Instr, following: ir.Stmt) -> str | None:
        """A comparison that only feeds the next `If` goes inside it, where CPython fuses it with the jump."""
        if not (isinstance(following, ir.If) and instr.target and following.condition is instr.target):
            return None
        template = operations.condition(instr) if self._variables.is_used_once(instr.target) else None
        return template and template.format_map(self._operands(instr))

    def _branch_on(self, operand: ir.Operand, branch: ir.Stmt) -> str:
        """A branch has no span. It borrows that of its operand's assignment, or else of what it guards."""
        before, span, _ = self._sites[-1]
        if before is None or before.target is not operand:
            span = next((inner.span for inner in ir.walk([branch]) if isinstance(inner, ir.Instr)), span)
        self._enter_site(None, span)
        return self._name(operand)

    def _break(self) -> str:
        return "break" if self._function.loops else "return True"

    def _nested(self, header: str, body: list[ir.Stmt]) -> None:
        function = self._function
        self._emit(header)
        function.indent += 1
        if not body:
            self._emit("pass")
        if function.indent > _MAX_INDENT or function.loops > _MAX_LOOPS:
            self._outline(body)
        else:
            self._body(body)
        function.indent -= 1

    def _outline(self, body: list[ir.Stmt]) -> None:
        """Moves `body` to a generator that returns True to break the loop around it."""
        outer, part = self._function, _Function(indent=2)
        self._function = part
        self._body(body)
        self._emit("return False; yield")
        self._function = outer
        written = {self._name(var) for statement in ir.walk(body) for var in statement.writes()}
        names = ", ".join(["fuel", "stamp", *sorted(written)])
        name = f"deep{len(self._parts)}"
        part.lines[:0] = [(f" def {name}():", 0), (f"  nonlocal {names}", 0)]
        self._parts.append(part)
        self._emit(f"if (yield from {name}()): {self._break()}")

    def _loop(self, loop: ir.Loop) -> None:
        outer = self._endless_loop
        self._endless_loop = loop.span if loop.trips is None else outer
        self._function.loops += 1
        self._nested("while True:", loop.body)
        self._function.loops -= 1
        self._endless_loop = outer

    def _switch(self, switch: ir.Switch) -> None:
        selector = self._branch_on(switch.selector, switch)
        if switch in self._unvoted:
            self._count_lanes("True")
        numbers = {value: number for number, (values, _) in enumerate(switch.cases) for value in values}
        # A dict display would be built on every pass; the constant tuple is not.
        if numbers and max(numbers) < 4096:
            table = tuple(numbers.get(value, -1) for value in range(max(numbers) + 1))
            self._emit(f"case = {table}[{selector}] if {selector} < {len(table)} else -1")
        else:
            self._emit(f"case = {numbers}.get({selector}, -1)")
        self._choose([[], *(body for _, body in switch.cases)], -1)

    def _choose(self, bodies: list[list[ir.Stmt]], first: int) -> None:
        """A binary search for `case` among `bodies`, which are numbered from `first`."""
        if len(bodies) == 1:
            return
        half = len(bodies) // 2
        sides = (f"if case < {first + half}:", bodies[:half], first), ("else:", bodies[half:], first + half)
        for header, side, start in sides:
            if len(side) == 1:
                self._nested(header, side[0])
            else:
                self._emit(header)
                self._function.indent += 1
                self._choose(side, start)
                self._function.indent -= 1

    # Tiles. Each site has an instruction that stands for the statement in error messages.

    def _wide_access(self, access: WideAccess) -> None:
        op, words = (Op.LOAD, access.targets) if access.targets else (Op.STORE, access.args[3:])
        instr = ir.Instr(op, None, access.args, access.span, element=ir.Type.U32)
        self._enter_site(instr, access.span)
        low, high, index = map(self._name, access.args[:3])
        self._emit(f"require_aligned({low}, {index}, {len(words)})")
        for offset, word in enumerate(map(self._name, words)):
            for template in self._device_access(instr):
                self._emit(template.format(a=low, b=high, c=f"{index} + {offset}", d=word, t=word))

    def _quad_access(self, access: QuadAccess) -> None:
        op, words = (Op.LOAD, access.targets) if access.targets else (Op.STORE, access.args[1:])
        instr = ir.Instr(op, None, access.args, access.span, access.buffer)
        self._enter_site(instr, access.span)
        for offset, word in enumerate(map(self._name, words)):
            for template in self._buffer_access(instr, access.buffer):
                self._emit(template.format(a=f"4 * {self._name(access.args[0])} + {offset}", b=word, t=word))

    def _matrix(self, statement: MatrixStmt) -> None:
        op = Op.LOAD if statement.targets else Op.STORE
        self._enter_site(ir.Instr(op, None, (ir.u32(0),), statement.span, statement.buffer), statement.span)
        site, name = len(self._sites) - 1, f"matrix{len(self._matrix_sites)}"
        self._matrix_sites[name] = matrices.MatrixSite(statement, self._kernel.width, site)
        self._emit(self._meeting(Op.ANY, None)[0].format(t="_", a="True"))
        targets, args = (", ".join(map(self._name, each)) for each in (statement.targets, statement.args))
        self._emit(f"[{targets}] = {name}({self._buffer_name(statement.buffer)}, lane, stamp, {args})")

    # Instructions, as templates like those of `operations`

    def _instruction(self, instr: ir.Instr) -> list[str]:
        if instr.buffer is not None:
            return self._buffer_access(instr, instr.buffer)
        if instr.op in ir.ATOMICS or instr.op in (Op.LOAD, Op.STORE):
            return self._device_access(instr)
        if meets(instr):
            return self._meeting(instr.op, instr.target)
        if instr.op in (Op.RELEASE, Op.ACQUIRE):
            return [f"me.{instr.op.name.lower()}()"]
        if instr.op in _INQUIRIES:
            return ["{t} = " + _INQUIRIES[instr.op]]
        return operations.computation(instr)

    def _buffer_name(self, buffer: ir.Buffer) -> str:
        return self._buffers.setdefault(buffer, f"{'s' if buffer.shared else 'p'}{len(self._buffers)}")

    def _buffer_access(self, instr: ir.Instr, buffer: ir.Buffer) -> list[str]:
        name = self._buffer_name(buffer)
        values = f"{name}_values" if buffer.shared else name
        verb, move = ("read", "{t} = %s[{a}]") if instr.op is Op.LOAD else ("write", "%s[{a}] = {b}")
        if not buffer.shared:
            return [move % values]
        return [
            f"if {name}_owners[{{a}}] != lane: {name}.before_{verb}({{a}}, stamp)",
            f"{name}_{verb}s[{{a}}] = stamp + {shared.site_mark(len(self._sites) - 1)}",
            move % values,
        ]

    def _device_access(self, instr: ir.Instr) -> list[str]:
        place = f"me, {len(self._sites) - 1}, {instr.element}, {{a}}, {{b}}, {{c}}"
        pause = ["fuel -= 1", f"if fuel < 0: fuel = yield {PAUSE}"]
        if instr.op not in ir.ATOMICS:
            call = f"{{t}} = load({place})" if instr.op is Op.LOAD else f"store({place}, {{d}})"
            return [*pause, call] if self._pause_anywhere else [call]
        if instr.op is Op.ATOMIC_LOAD:
            return [*pause, f"{{t}} = memory.atomic_load({place})"]
        if instr.op is Op.ATOMIC_STORE:
            return [*pause, f"memory.atomic_store({place}, {{d}})"]
        operands = "{d}, {e}" if instr.op in ir.SWAPS else "{d}"
        return [*pause, f"{{t}} = memory.atomic_update({place}, {instr.op.name}, {operands})"]

    def _meeting(self, op: Op, target: ir.Var | None) -> list[str]:
        if op is Op.SYNC_BUFFERS:  # any meeting will do, and this one orders no device memory
            return [self._meeting(Op.ANY, None)[0].format(t="_", a="True"), f"stamp += {shared.ONE_PHASE}"]
        here = token(len(self._sites) - 1, op)
        if op is Op.SYNC_LANES:
            return [f"yield {here}", f"stamp += {shared.ONE_PHASE}"]
        if op is Op.SHUFFLE or op in EXCHANGES:
            answer = _ANSWERS[op].replace("OFFERS", f"(yield {here})")
            return ["offers[lane] = {a}", "{t} = " + answer.replace("TYPE", str(target and target.type))]
        if op is Op.LANE_SUM:
            return ["offers[lane] = +{a}", f"{{t}} = yield {here}"]
        vote = f"yield ({here + 1} if {{a}} else {here})"
        return [f"{{t}} = ({vote})[lane]" if op is Op.RANK else f"{{t}} = {vote}"]
