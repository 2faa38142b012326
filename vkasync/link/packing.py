"""Builds the code that frees the scheduler's registers while the tasks run.

Most of what a worker knows is the same in all lanes, yet NVIDIA gives each such value a register in every lane. That
decides how many workers fit on a multiprocessor. So before the tasks run, lane k takes value k into one register, and
afterwards it broadcasts it again.
"""

from __future__ import annotations

from collections.abc import Iterator

from vkasync.frontend import Splice
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.machine import cpu
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import Register
from vkasync.shaders.deque import forks, turns
from vkasync.shaders.invitations import census
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.slices import meter
from vkasync.shaders.state import worker
from vkasync.shaders.teams import team
from vkasync.shaders.tenancy.entries import inbox
from vkasync.shaders.tenancy.serving import activity

_LEAST_WIDTH = 32
_USED_BY_TASKS = ("index", "nonce", "fuel", "offering", "is_shared")


def _idle_registers(options: SchedulerOptions) -> Iterator[Register]:
    """Those that are the same in all lanes, and that nothing writes while the tasks run."""
    yield from (register for name, register in vars(worker).items() if name not in _USED_BY_TASKS)
    groups = [meter, activity, inbox, census, team, *([] if options.lone_waits else [forks, turns])]
    yield from (each for group in groups for each in vars(group).values() if isinstance(each, Register))


def add_packing(options: SchedulerOptions) -> None:
    """Sets `pack_registers` and `unpack_registers`.

    Only the native loops of leaf ranges need so many registers, and a narrow subgroup has too few lanes.
    """
    pack, unpack = Builder(), Builder()
    options.pack_registers, options.unpack_registers = Splice(pack.out), Splice(unpack.out)
    if options.width < _LEAST_WIDTH or not options.leaves:
        return
    registers, packed = list(_idle_registers(options)), Register("packed", Type.U32)
    flags = [each for each in registers if each.type is Type.BOOL]
    words = [each for each in registers if each.type is Type.U32]
    assert len(words) < _LEAST_WIDTH and len(flags) <= 32

    held: Operand = ir.u32(0)
    for bit, flag in enumerate(flags):
        held = pack.op(Op.OR, held, pack.select(flag, ir.u32(1 << bit), ir.u32(0)))
    for lane, word in enumerate(words):
        held = pack.select(pack.op(Op.EQ, vars(cpu)["lane"], lane), word, held)
        unpack.assign(word, unpack.emit(Op.BROADCAST, Type.U32, packed, ir.u32(lane)))
    pack.assign(packed, held)
    bits = unpack.emit(Op.BROADCAST, Type.U32, packed, ir.u32(len(words)))
    for bit, flag in enumerate(flags):
        unpack.assign(flag, unpack.op(Op.NE, unpack.op(Op.AND, bits, 1 << bit), 0))
