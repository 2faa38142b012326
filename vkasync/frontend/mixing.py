"""Finds the floats that stand for integers, as that of `max(count, 1.0)` does, and where a task could tell.

Rounding one is harmless as long as it feeds only float arithmetic. Whether it does is known once the program has been
translated, so the front end notes what it meets, and translates again if some place turns out to need a check.

Invariant: such a float is exact as long as it is below 2**24, or 2**53 for an f64. A difference could break that, so
it is checked wherever its result can be told from an integer.
"""

from __future__ import annotations

import ast
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vkasync.frontend.retranslation import Relearn
from vkasync.ir.nodes import Const, Instr, Op, Operand, Span, Type, Var, walk
from vkasync.ir.overflow import Position, position_of
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import TaskCode
from vkasync.ir.writes import reached_from, sources_in

#: A variable, or the type of an item and the index of a part, for all the containers or tables that hold such items.
Node = Hashable
Place = tuple[Position, object]  # the second tells apart the checks of one expression
_REMEDY = "write float(...) around the integer where it meets the float, as in 0.0, or make both integers"
_MAY_BE_INTEGER = "this may be an integer or a float in Python, but a task holds both as a float", _REMEDY
_MAY_BE_BOOL = (
    "this may be a bool or a member of an IntEnum in Python, but a task holds it as an integer",
    "write None in its place, or keep a flag beside it",
)
EXACT_BELOW = {Type.F32: 2.0**24, Type.F64: 2.0**53}
_KEEP_FLOATS = (Op.NEG, Op.ABS, Op.CONVERT, Op.FLOOR, Op.TRUNC, Op.ROUND_EVEN)
_KEEP_BOOLS = (Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_MOST_RISES = 8  # a bound that rises more often than this is taken to rise for ever
_BOUNDS: dict[type, Callable[[float, float], float]] = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a + b,
    ast.Mult: lambda a, b: a and b and a * b,
    ast.FloorDiv: lambda a, b: a,
    ast.Mod: lambda a, b: b,
    ast.Pow: lambda a, b: 1 if a <= 1 else a**b if b * math.log2(a) < 128 else math.inf,
}


class Loss(NamedTuple):
    limit: float  # from this size on, the float may differ from its integer
    is_nearest: bool  # it was rounded only once, which keeps the order

    @property
    def message(self) -> str:
        bits = int(math.log2(self.limit))
        return f"this may be an integer beyond 2**{bits} that was rounded where it met a float; {_REMEDY}"


class Step(NamedTuple):
    operator: type
    operands: tuple[Node, Node]
    place: Place


class Sighting(NamedTuple):
    """`seen` is used as an integer, if `partner` can be one too."""

    seen: Node
    partner: Node
    place: Place | None  # None where no rounding can change the outcome


@dataclass
class Mixing:
    losses: dict[Place, Loss] = field(default_factory=dict)  # they outlast a translation
    bounds: dict[Node, float] = field(default_factory=dict)  # how large an integer each can stand for
    copies: defaultdict[Node, list[Node]] = field(default_factory=lambda: defaultdict(list))
    steps: dict[Node, Step] = field(default_factory=dict)
    floats: set[Node] = field(
        default_factory=set
    )  # these are floats in Python too, whatever their code copies
    sightings: list[Sighting] = field(default_factory=list)
    classified: dict[Var, Span] = field(
        default_factory=dict
    )  # these may also be integers that stand for bools or members
    repeated: dict[Position, float] = field(default_factory=dict)  # the largest item of each `[0] * n`
    _integers: list[Var] = field(default_factory=list)
    _constants: dict[int, tuple[Const, Var]] = field(default_factory=dict)

    def node(self, operand: Operand) -> Var:
        """Equal constants are told apart, since `0` and `0.0` become the same one."""
        if isinstance(operand, Var):
            return operand
        return self._constants.setdefault(id(operand), (operand, Var("", operand.type)))[1]

    def note(self, node: Node, bound: float) -> None:
        node = self.node(node) if isinstance(node, Const) else node
        self.bounds[node] = max(bound, self.bounds.get(node, 0))

    def integer(self, kind: Type, bound: float) -> Var:
        """The node of an integer that an operator takes as that float."""
        self._integers.append(node := Var("", kind))
        self.note(node, bound)
        return node

    def note_stored(self, kind: Hashable, parts: Iterable[Operand]) -> None:
        """These make up an item that is put in a container."""
        for index, part in enumerate(parts):
            if part.type is not Type.BOOL:
                self.copies[kind, index].append(self.node(part))

    def note_loaded(self, kind: Hashable, parts: Iterable[Operand]) -> None:
        for index, part in enumerate(parts):
            if part.type is not Type.BOOL:
                self.copies[self.node(part)].append((kind, index))

    def loss_at(self, span: Span, role: object) -> tuple[Place, Loss | None]:
        return (place := (position_of(span), role)), self.losses.get(place)

    def confirm(self, tasks: Sequence[TaskCode]) -> None:
        """Raises `Relearn` if a place lacks its check."""
        if not (self.bounds and (self.sightings or self.classified)):
            return
        self._forget_discarded(tasks)
        sources = defaultdict[Node, list[Node]](list, self.copies)
        for target, operands in sources_in(tasks, _keeps_integers).items():
            kept = (
                each
                for each in operands
                if each.type.is_float == target.type.is_float and each.type is not Type.BOOL
            )
            sources[target] = [*sources[target], *map(self.node, kept)]
        sources |= {target: list(step.operands) for target, step in self.steps.items()}
        sources |= {each: [] for each in self.floats}
        wanted = [*self.classified, *(node for each in self.sightings for node in each[:2])]
        bounds, losses = self._spread(reached_from(wanted, sources), sources)
        for held, span in self.classified.items():
            if held in bounds:
                refuse_at(span, *(_MAY_BE_INTEGER if held.type.is_float else _MAY_BE_BOOL))
        seen = [each for each in self.sightings if each.seen in losses and each.partner in bounds]
        needed = [(each.place, losses[each.seen]) for each in seen if each.place]
        lossy = {node: [each for each in sources[node] if each in losses] for node in losses}
        for node in reached_from((each.seen for each in seen), lossy) & self.steps.keys():
            if (step := self.steps[node]).operator in (ast.Add, ast.Sub):
                needed.append((step.place, losses[node]))
        before = dict(self.losses)
        for place, loss in needed:
            self.losses[place] = min(loss, self.losses.get(place, loss))
        if self.losses != before:
            raise Relearn

    def _forget_discarded(self, tasks: Sequence[TaskCode]) -> None:
        """In code that was thrown away while types settled, a float may have been taken for any integer."""
        instructions = (each for task in tasks for each in walk(task.body) if isinstance(each, Instr))
        kept: set[Node] = {each for instr in instructions for each in (instr.target, *instr.args)}
        kept.update(self._integers, (node for _, node in self._constants.values()))
        for node, given in self.copies.items():
            if not isinstance(node, Var):
                given[:] = [each for each in given if each in kept]
        self.sightings = [each for each in self.sightings if each.seen in kept]

    def _spread(
        self, nodes: Iterable[Node], sources: Mapping[Node, list[Node]]
    ) -> tuple[dict[Node, float], dict[Node, Loss]]:
        """The bounds of those that can stand for integers, and the losses of those that can have been rounded."""
        users, rises = defaultdict[Node, list[Node]](list), Counter[Node]()
        for node in nodes:
            for source in sources[node]:
                users[source].append(node)
        bounds, losses = dict[Node, float](), dict[Node, Loss]()
        pending = list(self.bounds)
        for node in pending:
            given = [bounds[each] for each in sources[node] if each in bounds]
            if step := self.steps.get(node):
                if len(given) < 2:
                    continue
                given = [_BOUNDS[step.operator](*given) if rises[node] < _MOST_RISES else math.inf]
            bound = max(*given, self.bounds.get(node, 0), 0)
            # A product with the integer 0 is exact, however the other factor was rounded.
            found = [losses[each] for each in sources[node] if each in losses and bound]
            if isinstance(node, Var) and bound > (limit := EXACT_BELOW.get(node.type, math.inf)):
                found.append(Loss(limit, True))
            loss = min(found)._replace(is_nearest=False) if found and step else min(found, default=None)
            if (bound, loss) != (bounds.get(node), losses.get(node)):
                bounds[node] = bound
                losses |= {node: loss} if loss else {}
                rises[node] += 1
                pending += users[node]
        return bounds, losses


def _keeps_integers(instr: Instr) -> bool:
    if instr.op in _KEEP_FLOATS:
        return instr.args[0].type.is_float
    if instr.op in _KEEP_BOOLS:
        return not instr.args[0].type.is_float
    return instr.op in (Op.COPY, Op.SELECT)
