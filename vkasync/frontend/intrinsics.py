"""What the library and the scheduler may use beyond the public language."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from vkasync.ir.nodes import Op, Type
from vkasync.ir.tasks import Registers as Registers
from vkasync.ir.tiles import MatrixUnits, Transient
from vkasync.lang.linked import placeholders
from vkasync.lang.types import u32


@dataclass(frozen=True)
class Primitive:
    """An `Op` as a function. Literal arguments take the type of the first typed one, or u32.

    The result has type `gives`, or else that of the first argument; without arguments there is none.
    """

    op: Op
    gives: Type | None = None

    def __call__(self, *args: Any) -> Any:
        _device_only()


@dataclass
class TargetOptions:
    """What the library knows of the device. The scheduler's options extend it."""

    width: int  # lanes in a subgroup
    fused_fma: tuple[bool, ...] = (False, False)  # for f32 and f64: `Op.FMA` rounds once
    exact_division: tuple[bool, ...] = (False, False)  # for f32 and f64: division and roots are IEEE 754's
    wide_atomics: bool = False  # on 64-bit integers
    tallied_key_words: int = 0  # the most that a key of a tally has; see `shaders.tallies`
    matrix_units: MatrixUnits | None = None
    rounds_halves: bool = False  # it has `Op.ROUND_HALVES`
    tile_buffers: dict[str, Transient] = field(default_factory=dict)  # those that all tasks share, by name
    shows_width: bool = False  # users' code has read the width


TARGET = placeholders(TargetOptions)


def _device_only() -> NoReturn:
    raise TypeError("this function exists only on a device")


def require(condition: bool, error: type[Exception], message: str) -> None:
    """A check that `checks=False` drops. Code after it still runs, and must be defined for any input."""
    _device_only()


def bits_of(value: float) -> int:
    """The width of the value's type, as a literal."""
    _device_only()


def is_known(value: float) -> bool:
    """Whether the value is a constant, so that tests of it cost nothing."""
    _device_only()


def as_unsigned(value: float) -> int:
    """The value's bits as the unsigned type of its width."""
    _device_only()


def convert(to: Callable[[Any], Any], value: float) -> Any:
    """`Op.CONVERT`: undefined if `value` is a float that the integer type cannot hold."""
    _device_only()


def as_tile_type(tile: Any, kind: Any) -> Any:
    """The tile in a type that holds it. This is how `coerce` reaches `tiles`."""
    _device_only()


def words_at(low: int, high: int, element: type = u32) -> Any:
    """The array at a device address. It has no length, so its indices must be u32s and go unchecked."""
    _device_only()


def atomic_add_release(array: Any, index: int, value: int) -> Any:
    """`Op.ATOMIC_ADD_RELEASE`."""
    _device_only()


def atomic_cas_release(array: Any, index: int, expected: int, new: int) -> Any:
    """`Op.ATOMIC_CAS_RELEASE`."""
    _device_only()


select = Primitive(Op.SELECT, Type.U32)
raw_divide = Primitive(Op.DIV)
raw_remainder = Primitive(Op.REM)
raw_shift_left = Primitive(Op.SHL)
raw_shift_right = Primitive(Op.SHR)
multiply_high = Primitive(Op.MUL_HIGH)
may_differ = Primitive(Op.MAY_DIFFER, Type.BOOL)
bit_count32 = Primitive(Op.BIT_COUNT)
bit_length32 = Primitive(Op.BIT_LENGTH)
low_word = Primitive(Op.LOW_WORD, Type.U32)
high_word = Primitive(Op.HIGH_WORD, Type.U32)

raw_floor = Primitive(Op.FLOOR)
raw_trunc = Primitive(Op.TRUNC)
raw_round = Primitive(Op.ROUND_EVEN)
raw_sqrt = Primitive(Op.SQRT)
raw_fma = Primitive(Op.FMA)
raw_exp2 = Primitive(Op.EXP2)
raw_log2 = Primitive(Op.LOG2)
raw_sin = Primitive(Op.SIN)
raw_cos = Primitive(Op.COS)

release = Primitive(Op.RELEASE)
acquire = Primitive(Op.ACQUIRE)
sync_lanes = Primitive(Op.SYNC_LANES)
any_lane = Primitive(Op.ANY)
count_lanes = Primitive(Op.COUNT, Type.U32)
rank_among = Primitive(Op.RANK, Type.U32)
first_lane = Primitive(Op.FIRST, Type.U32)
shuffle = Primitive(Op.SHUFFLE)
lane_sum = Primitive(Op.LANE_SUM)
prefix_sum = Primitive(Op.PREFIX_SUM)
lane_max = Primitive(Op.LANE_MAX)
lane_index = Primitive(Op.LANE, Type.U32)
worker_index = Primitive(Op.WORKGROUP, Type.U32)
parameter = Primitive(Op.PARAMETER, Type.U32)
segment_low = Primitive(Op.SEGMENT_LOW, Type.U32)
segment_high = Primitive(Op.SEGMENT_HIGH, Type.U32)
clock = Primitive(Op.CLOCK, Type.U32)
