"""Writes what an invocation learns from outside itself: collectives, its place, parameters and the clock."""

from __future__ import annotations

from functools import cached_property

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import MAX_PARAMETERS, Const, Instr, Op, Operand, Type, u32
from vkasync.ir.spirv_spec import BuiltIn, Capability, GroupOperation, Scope, StorageClass
from vkasync.spirv_gen import disguise
from vkasync.spirv_gen.arithmetic import Writer, target_type
from vkasync.spirv_gen.builder import Builder
from vkasync.spirv_gen.target import Feature

_SUMS = {
    Type.I32: spec.OpGroupNonUniformIAdd,
    Type.U32: spec.OpGroupNonUniformIAdd,
    Type.F32: spec.OpGroupNonUniformFAdd,
}
_REDUCTIONS = {
    Op.LANE_SUM: _SUMS,
    Op.PREFIX_SUM: _SUMS,
    Op.LANE_MIN: {Type.I32: spec.OpGroupNonUniformSMin, Type.U32: spec.OpGroupNonUniformUMin},
    Op.LANE_MAX: {Type.I32: spec.OpGroupNonUniformSMax, Type.U32: spec.OpGroupNonUniformUMax},
}


class Invocation:
    def __init__(self, out: Builder) -> None:
        self._out = out
        self._parameters: dict[int, int] = {}

    def writers(self) -> dict[Op, Writer]:
        return {
            Op.ANY: _any,
            Op.COUNT: _from_ballot,
            Op.RANK: _from_ballot,
            Op.FIRST: _from_ballot,
            Op.SHUFFLE: _shuffle,
            Op.BROADCAST: _shuffle,
            Op.BALLOT: _from_ballot,
            **dict.fromkeys(_REDUCTIONS, _reduce),
            Op.LANE: self._lane,
            Op.WORKGROUP: self._workgroup,
            Op.PARAMETER: self._parameter,
            Op.CLOCK: _clock,
        }

    def _lane(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        return out.load_built_in(BuiltIn.SubgroupLocalInvocationId, out.u32)

    def _workgroup(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        position = out.load_built_in(BuiltIn.WorkgroupId, out.words(3))
        return out.compute(spec.OpCompositeExtract, out.u32, position, 0)

    def _parameter(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        return self.load_parameter(known(instr.args[0]))

    def load_parameter(self, index: int) -> int:
        out = self._out
        if index not in self._parameters:
            to_word = out.pointer(StorageClass.PushConstant, out.u32)
            path = (self._push_constants, out.word(0), out.word(index))
            with out.at_entry():
                pointer = out.compute(spec.OpAccessChain, to_word, *path)
                self._parameters[index] = out.compute(spec.OpLoad, out.u32, pointer)
        return self._parameters[index]

    @cached_property
    def _push_constants(self) -> int:
        return self._out.variable(StorageClass.PushConstant, self._out.array_block(Type.U32, MAX_PARAMETERS))


def known(operand: Operand) -> int:
    assert isinstance(operand, Const)
    return int(operand.value)


def _collective(out: Builder, capability: int, opcode: int, result_type: int, *operands: int) -> int:
    out.capabilities.add(capability)
    return out.compute(opcode, result_type, out.word(Scope.Subgroup), *operands)


def _any(out: Builder, instr: Instr, operands: list[int]) -> int:
    # Where NVIDIA cannot prove that the lanes are together, its vote costs ten times as much as its ballot.
    return out.compute(
        spec.OpINotEqual, out.scalar(Type.BOOL), _from_ballot(out, instr, operands), out.word(0)
    )


def _from_ballot(out: Builder, instr: Instr, operands: list[int]) -> int:
    if out.target.sums_votes:
        return _from_sum(out, instr, operands[0])
    capability = Capability.GroupNonUniformBallot
    ballot = _collective(out, capability, spec.OpGroupNonUniformBallot, out.words(4), operands[0])
    if instr.op is Op.BALLOT:
        return out.compute(spec.OpCompositeExtract, out.u32, ballot, known(instr.args[1]))
    if instr.op is Op.FIRST:
        return _collective(out, capability, spec.OpGroupNonUniformBallotFindLSB, out.u32, ballot)
    lanes = GroupOperation.ExclusiveScan if instr.op is Op.RANK else GroupOperation.Reduce
    return _collective(out, capability, spec.OpGroupNonUniformBallotBitCount, out.u32, lanes, ballot)


def _from_sum(out: Builder, instr: Instr, vote: int) -> int:
    """As `_from_ballot`. Each lane that votes adds 1 or, where it matters which lanes did, its own bit."""
    one = weight = out.word(1)
    if instr.op not in (Op.ANY, Op.COUNT):
        lane = out.load_built_in(BuiltIn.SubgroupLocalInvocationId, out.u32)
        weight = out.compute(spec.OpShiftLeftLogical, out.u32, one, lane)
    own = out.compute(spec.OpSelect, out.u32, vote, weight, out.word(0))
    capability = Capability.GroupNonUniformArithmetic
    total = _collective(out, capability, spec.OpGroupNonUniformIAdd, out.u32, GroupOperation.Reduce, own)
    if instr.op is Op.RANK:
        lower = out.compute(spec.OpISub, out.u32, weight, one)
    elif instr.op is Op.FIRST:
        lower = out.compute(spec.OpISub, out.u32, total, one)
        total = out.compute(spec.OpNot, out.u32, total)
    else:
        return out.word(0) if instr.op is Op.BALLOT and known(instr.args[1]) else total
    return out.compute(spec.OpBitCount, out.u32, out.compute(spec.OpBitwiseAnd, out.u32, total, lower))


def _shuffle(out: Builder, instr: Instr, operands: list[int]) -> int:
    result_type = out.scalar(target_type(instr))
    operands = [disguise.broadcast_word(out, target_type(instr), operands[0]), operands[1]]
    if instr.args[1] == u32(0):  # this way drivers know that all lanes get the same
        opcode = spec.OpGroupNonUniformBroadcastFirst
        return _collective(out, Capability.GroupNonUniformBallot, opcode, result_type, operands[0])
    opcode = spec.OpGroupNonUniformShuffle
    return _collective(out, Capability.GroupNonUniformShuffle, opcode, result_type, *operands)


def _reduce(out: Builder, instr: Instr, operands: list[int]) -> int:
    kind = target_type(instr)
    lanes = GroupOperation.InclusiveScan if instr.op is Op.PREFIX_SUM else GroupOperation.Reduce
    capability = Capability.GroupNonUniformArithmetic
    return _collective(out, capability, _REDUCTIONS[instr.op][kind], out.scalar(kind), lanes, *operands)


def _clock(out: Builder, instr: Instr, operands: list[int]) -> int:
    is_local = out.target.clock_is_local
    out.features.add(Feature.SUBGROUP_CLOCK if is_local else Feature.CLOCK)
    ticks = out.compute(
        spec.OpReadClockKHR, out.words(2), out.word(Scope.Subgroup if is_local else Scope.Device)
    )
    return out.compute(spec.OpCompositeExtract, out.u32, ticks, 0)
