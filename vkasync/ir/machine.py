"""The abstract machine on which a lane runs tasks. It is the calling convention between tasks and the scheduler.

- The register `state` says which code runs next. That code's inputs, which are a task's arguments or a child's
  result, are in the word registers.
- A suspended task has a frame on the lane's stack. The frame's first word holds its size, shifted left by
  `SIZE_SHIFT`, and the state of the frame beneath it. The register `caller` holds the state of the top frame.
- A task returns by setting `state` to `caller`. The state beneath the bottom frame is `RETURNING`.
- So `state == caller` exactly when the top frame is resumed next. A preempted task makes use of that: it pushes a
  frame, and sets both registers to that frame's state.
- No frame starts above the stack's limit. A lane whose stack has reached it may resume its top frame, but may not
  start a task.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Buffer, Op, Operand, Span, Type, Var
from vkasync.ir.tasks import Register, Registers
from vkasync.lang.types import u32

IDLE = 0
RETURNING = 1  # a result is on its way to a frame in the heap
YIELDING = 2
FAILED = 3  # the registers hold the fault's number, then its details
STALLED = (
    4  # it is about to start a range, whose first state is in the place of the stride; see `shaders.dealing`
)
FIRST_STATE = 5

WORTH_DEALING = 8  # a range of more items is always quicker on several lanes
NEVER_STALLS = 0xFFFFFFFF

SIZE_SHIFT = 16
STATE_MASK = (1 << SIZE_SHIFT) - 1


class Cpu(Registers):
    state: u32
    caller: u32
    top: u32  # the first free word of the stack
    lane: u32  # its index in the subgroup
    fuel: int
    tasks: u32  # how many this lane has started
    most_serial: u32  # a task that calls a range of more items becomes STALLED; the same in all lanes


cpu = Cpu("cpu")
STATE, CALLER, TOP, FUEL, TASKS, MOST_SERIAL = (
    vars(cpu)[name] for name in ("state", "caller", "top", "fuel", "tasks", "most_serial")
)


@dataclass(eq=False)
class State:
    """A place where a task starts or resumes."""

    number: int
    task: str
    span: Span
    inputs: int  # words that it takes in registers
    frame: int = 0  # words of its frame; 0 where a task starts
    saved: tuple[str, ...] = ()
    traced: bool = False  # whether a traceback shows it
    is_yield: bool = False  # the task has left its lane here, and awaits no child
    # In a join, the children run one after another, and the state after each has the next number. The frame
    # has a slot for each child but the first, which holds its arguments and then the result before it.
    slot: int = 0  # where in the frame the awaited result goes; the last goes just past the end
    next_in_join: State | None = None
    next_child: State | None = None
    # In a range task, the frame starts with the task's parameters.
    range_start: State | None = None
    combine: State | None = None
    grain: int = 1  # see `TaskCode`
    kind: int | None = None  # see `shaders.regrouping`

    @property
    def forks(self) -> bool:
        """Whether a frame in this state can have children to start."""
        return bool(self.combine or self.next_in_join)


class Stack:
    """Builds accesses to the lane's stack and word registers."""

    def __init__(self) -> None:
        self.buffer = Buffer("stack", Type.U32, 0)  # sized when the program is linked
        self.registers: list[Register] = []

    def register(self, index: int) -> Register:
        self.registers += (Register(f"word{n}", Type.U32) for n in range(len(self.registers), index + 1))
        return self.registers[index]

    def set_registers(self, builder: Builder, words: Iterable[Operand]) -> None:
        for index, word in enumerate(words):
            builder.assign(self.register(index), word)

    def read(self, builder: Builder, first: int, count: int) -> list[Var]:
        """Words from `first` on, counted from the top of the stack; `first` may be negative."""
        return [builder.load(self.buffer, builder.op(Op.ADD, TOP, first + index)) for index in range(count)]

    def write(self, builder: Builder, first: int, words: Iterable[Operand]) -> None:
        for offset, word in enumerate(words, first):
            builder.store(self.buffer, builder.op(Op.ADD, TOP, offset), word)
