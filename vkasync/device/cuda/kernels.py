"""PTX that moves elements between a strided array and packed ones. CUDA's driver compiles it.

A thread takes one element. The parameters all have 64 bits: the addresses of the strided array, of the packed one
and of that one's earlier contents, the number of elements, and then a length and a stride for each axis.
"""

from __future__ import annotations

from typing import Literal

Action = Literal["gather", "scatter", "mark"]
THREADS = 256  # in a block

_FIND_CHANGE = """
ld.global.u{bits} %value, [%packed];
ld.global.u{bits} %old, [%before];
setp.eq.u64 %skip, %value, %old;
@%skip ret;
"""
_BODIES: dict[Action, str] = {
    "gather": "ld.global.u{bits} %value, [%strided];\nst.global.u{bits} [%packed], %value;",
    "scatter": _FIND_CHANGE + "st.global.u{bits} [%strided], %value;",
    "mark": _FIND_CHANGE + "st.global.u32 [%strided], 1;",
}
_AXIS = """
ld.param.u64 %wide, [length{axis}];
cvt.u32.u64 %length, %wide;
rem.u32 %place, %index, %length;
div.u32 %index, %index, %length;
cvt.u64.u32 %wide, %place;
ld.param.u64 %stride, [stride{axis}];
mad.lo.u64 %strided, %wide, %stride, %strided;
"""
_KERNEL = """
.version 6.3
.target sm_50
.address_size 64
.visible .entry move({parameters}) {{
.reg .pred %skip;
.reg .u32 %index, %place, %length;
.reg .u64 %strided, %packed, %before, %stride, %wide, %value, %old;
mov.u32 %index, %ctaid.x;
mov.u32 %place, %tid.x;
mad.lo.u32 %index, %index, {threads}, %place;
ld.param.u64 %wide, [count];
cvt.u32.u64 %length, %wide;
setp.ge.u32 %skip, %index, %length;
@%skip ret;
ld.param.u64 %strided, [strided];
ld.param.u64 %packed, [packed];
ld.param.u64 %before, [before];
mad.wide.u32 %packed, %index, {size}, %packed;
mad.wide.u32 %before, %index, {size}, %before;
{inner_axes}
cvt.u64.u32 %wide, %index;
ld.param.u64 %stride, [stride0];
mad.lo.u64 %strided, %wide, %stride, %strided;
{body}
ret;
}}
"""


def ptx(action: Action, size: int, rank: int) -> bytes:
    """For elements of `size` bytes. "scatter" writes only those that changed, and "mark" writes a 1 in their stead."""
    axes = [f"{each}{axis}" for axis in range(rank) for each in ("length", "stride")]
    return _KERNEL.format(
        parameters=", ".join(
            f".param .u64 {name}" for name in ("strided", "packed", "before", "count", *axes)
        ),
        threads=THREADS,
        size=size,
        inner_axes="".join(_AXIS.format(axis=axis) for axis in reversed(range(1, rank))),
        body=_BODIES[action].format(bits=8 * size),
    ).encode()
