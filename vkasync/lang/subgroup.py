"""`va.subgroup` and `va.Mask`. The compiler knows the former's functions by identity."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple, NoReturn, TypeVar

from vkasync.lang.linked import Linked
from vkasync.lang.types import Array, i32, u32

_T = TypeVar("_T")


class _MaskWords(NamedTuple):
    lanes0: u32
    lanes32: u32
    lanes64: u32
    lanes96: u32


class Mask(_MaskWords):
    """A flag for each lane of a subgroup, from `va.subgroup.ballot`. Masks combine with `&`, `|` and `^`."""

    __slots__ = ()

    def __getitem__(self, lane: int) -> bool:  # type: ignore[override]
        """That lane's flag."""
        low = self.lanes32 if lane & 32 else self.lanes0
        high = self.lanes96 if lane & 32 else self.lanes64
        return (high if lane & 64 else low) >> (lane & 31) & 1 != 0

    def __bool__(self) -> bool:
        return self.lanes0 | self.lanes32 | self.lanes64 | self.lanes96 != 0

    def count(self) -> int:  # type: ignore[override]
        """How many flags are set."""
        low = self.lanes0.bit_count() + self.lanes32.bit_count()
        return low + self.lanes64.bit_count() + self.lanes96.bit_count()

    def first(self) -> int:
        """The lowest lane whose flag is set, or -1."""
        found = -1
        for start, word in ((96, self.lanes96), (64, self.lanes64), (32, self.lanes32), (0, self.lanes0)):
            found = start + i32((word ^ word - 1).bit_length()) - 1 if word else found
        return found

    def __and__(self, other: Mask) -> Mask:
        (a, b, c, d), (w, x, y, z) = self, other
        return Mask(a & w, b & x, c & y, d & z)

    def __or__(self, other: Mask) -> Mask:
        (a, b, c, d), (w, x, y, z) = self, other
        return Mask(a | w, b | x, c | y, d | z)

    def __xor__(self, other: Mask) -> Mask:
        (a, b, c, d), (w, x, y, z) = self, other
        return Mask(a ^ w, b ^ x, c ^ y, d ^ z)


def _device_only(name: str) -> NoReturn:
    raise TypeError(f'va.subgroup.{name} works only inside a task marked with @va.task(scope="subgroup")')


class _Size(Linked):
    def __repr__(self) -> str:
        return "<va.subgroup.size: a number only inside a task; on the host, see Executor.subgroup_size>"


class LaneIndex:
    def __repr__(self) -> str:
        return "<va.subgroup.lane: a number only inside a task>"


_SIZE: Any = _Size("width")
_LANE: Any = LaneIndex()


class Subgroup:
    """The lanes that run a subgroup task. All of them must call a function together, but for `range`."""

    #: How many lanes there are: a constant while compiling, in any task.
    size: int = _SIZE
    #: This lane's index.
    lane: int = _LANE

    def __repr__(self) -> str:
        return "va.subgroup"

    @staticmethod
    def range(*bounds: int) -> builtins.range:
        """This lane's share of `range(*bounds)`: the items at `lane`, `lane + size` and so on."""
        _device_only("range")

    @staticmethod
    def sum(value: _T) -> _T:
        """The sum over all lanes, in any order."""
        _device_only("sum")

    @staticmethod
    def min(value: _T) -> _T:
        """The least over all lanes, or NaN if any lane has one."""
        _device_only("min")

    @staticmethod
    def max(value: _T) -> _T:
        """The greatest over all lanes, or NaN if any lane has one."""
        _device_only("max")

    @staticmethod
    def argmin(value: float) -> int:
        """The lowest lane that has the least value, or a NaN."""
        _device_only("argmin")

    @staticmethod
    def argmax(value: float) -> int:
        """The lowest lane that has the greatest value, or a NaN."""
        _device_only("argmax")

    @staticmethod
    def inclusive_sum(value: _T) -> _T:
        """The sum over this lane and the lower ones."""
        _device_only("inclusive_sum")

    @staticmethod
    def exclusive_sum(value: _T) -> _T:
        """The sum over the lower lanes."""
        _device_only("exclusive_sum")

    @staticmethod
    def any(flag: object) -> bool:
        """Whether it holds in some lane."""
        _device_only("any")

    @staticmethod
    def all(flag: object) -> bool:
        """Whether it holds in every lane."""
        _device_only("all")

    @staticmethod
    def count(flag: object) -> int:
        """In how many lanes it holds."""
        _device_only("count")

    @staticmethod
    def ballot(flag: object) -> Mask:
        """In which lanes it holds."""
        _device_only("ballot")

    @staticmethod
    def broadcast(value: _T, lane: int) -> _T:
        """The value of one lane, which all lanes name alike."""
        _device_only("broadcast")

    @staticmethod
    def shuffle(value: _T, lane: int) -> _T:
        """The value of the lane that this lane names."""
        _device_only("shuffle")

    @staticmethod
    def shuffle_xor(value: _T, mask: int) -> _T:
        """The value of the lane whose index is this lane's `^ mask`."""
        _device_only("shuffle_xor")

    @staticmethod
    def sync() -> None:
        """Orders all lanes' earlier accesses to arrays before their later ones."""
        _device_only("sync")

    @staticmethod
    def scratch(element: type[_T], size: int) -> Array[_T]:
        """A zeroed array of constant size, which the lanes share and which lives as long as the task."""
        _device_only("scratch")


subgroup = Subgroup()
