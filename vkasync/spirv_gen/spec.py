"""The numbers that the SPIR-V and GLSL.std.450 specifications assign, under their own names."""

MAGIC = 0x07230203
VERSION_1_5 = 0x00010500

OpExtension = 10
OpExtInstImport = 11
OpExtInst = 12
OpMemoryModel = 14
OpEntryPoint = 15
OpExecutionMode = 16
OpCapability = 17
OpTypeVoid = 19
OpTypeBool = 20
OpTypeInt = 21
OpTypeFloat = 22
OpTypeVector = 23
OpTypeArray = 28
OpTypeRuntimeArray = 29
OpTypeStruct = 30
OpTypePointer = 32
OpTypeFunction = 33
OpConstantTrue = 41
OpConstantFalse = 42
OpConstant = 43
OpFunction = 54
OpFunctionEnd = 56
OpVariable = 59
OpLoad = 61
OpStore = 62
OpAccessChain = 65
OpDecorate = 71
OpMemberDecorate = 72
OpCompositeConstruct = 80
OpCompositeExtract = 81
OpConvertFToU = 109
OpConvertFToS = 110
OpConvertSToF = 111
OpConvertUToF = 112
OpUConvert = 113
OpSConvert = 114
OpFConvert = 115
OpConvertUToPtr = 120
OpBitcast = 124
OpSNegate = 126
OpFNegate = 127
OpIAdd = 128
OpFAdd = 129
OpISub = 130
OpFSub = 131
OpIMul = 132
OpFMul = 133
OpUDiv = 134
OpFDiv = 136
OpUMod = 137
OpUMulExtended = 151
OpSMulExtended = 152
OpLogicalEqual = 164
OpLogicalNotEqual = 165
OpLogicalOr = 166
OpLogicalAnd = 167
OpLogicalNot = 168
OpSelect = 169
OpIEqual = 170
OpINotEqual = 171
OpULessThan = 176
OpSLessThan = 177
OpULessThanEqual = 178
OpSLessThanEqual = 179
OpFOrdEqual = 180
OpFUnordNotEqual = 183
OpFOrdLessThan = 184
OpFOrdLessThanEqual = 188
OpShiftRightLogical = 194
OpShiftRightArithmetic = 195
OpShiftLeftLogical = 196
OpBitwiseOr = 197
OpBitwiseXor = 198
OpBitwiseAnd = 199
OpNot = 200
OpBitCount = 205
OpControlBarrier = 224
OpMemoryBarrier = 225
OpAtomicLoad = 227
OpAtomicStore = 228
OpAtomicExchange = 229
OpAtomicCompareExchange = 230
OpAtomicIAdd = 234
OpAtomicSMin = 236
OpAtomicUMin = 237
OpAtomicSMax = 238
OpAtomicUMax = 239
OpAtomicAnd = 240
OpAtomicOr = 241
OpAtomicXor = 242
OpLoopMerge = 246
OpSelectionMerge = 247
OpLabel = 248
OpBranch = 249
OpBranchConditional = 250
OpSwitch = 251
OpReturn = 253
OpUnreachable = 255
OpGroupNonUniformBroadcastFirst = 338
OpGroupNonUniformBallot = 339
OpGroupNonUniformBallotBitCount = 342
OpGroupNonUniformBallotFindLSB = 343
OpGroupNonUniformShuffle = 345
OpGroupNonUniformIAdd = 349
OpGroupNonUniformFAdd = 350
OpGroupNonUniformSMin = 353
OpGroupNonUniformUMin = 354
OpGroupNonUniformSMax = 356
OpGroupNonUniformUMax = 357
OpReadClockKHR = 5056
OpAtomicFAddEXT = 6035


class Capability:
    Shader = 1
    Float16 = 9
    Float64 = 10
    Int64 = 11
    Int64Atomics = 12
    Int16 = 22
    Int8 = 39
    GroupNonUniform = 61
    GroupNonUniformVote = 62
    GroupNonUniformArithmetic = 63
    GroupNonUniformBallot = 64
    GroupNonUniformShuffle = 65
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    DenormPreserve = 4464
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    ShaderClockKHR = 5055
    VulkanMemoryModel = 5345
    VulkanMemoryModelDeviceScope = 5346
    PhysicalStorageBufferAddresses = 5347
    AtomicFloat32AddEXT = 6033
    AtomicFloat64AddEXT = 6034


class AddressingModel:
    PhysicalStorageBuffer64 = 5348


class MemoryModel:
    Vulkan = 3


class ExecutionModel:
    GLCompute = 5


class ExecutionMode:
    LocalSize = 17
    DenormPreserve = 4459
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class StorageClass:
    Input = 1
    Workgroup = 4
    Function = 7
    PushConstant = 9
    PhysicalStorageBuffer = 5349


class Decoration:
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Offset = 35
    FPRoundingMode = 39
    NoContraction = 42


class FPRoundingMode:
    RTE = 0


class BuiltIn:
    WorkgroupId = 26
    SubgroupLocalInvocationId = 41


class Scope:
    Device = 1
    Subgroup = 3


class GroupOperation:
    Reduce = 0
    InclusiveScan = 1
    ExclusiveScan = 2


class Semantics:
    Relaxed = 0x0
    Acquire = 0x2
    Release = 0x4
    AcquireRelease = 0x8
    UniformMemory = 0x40
    WorkgroupMemory = 0x100
    MakeAvailable = 0x2000
    MakeVisible = 0x4000


class MemoryAccess:
    Aligned = 0x2
    NonPrivatePointer = 0x20


class Glsl:
    RoundEven = 2
    Trunc = 3
    FAbs = 4
    Floor = 8
    Sin = 13
    Cos = 14
    Exp2 = 29
    Log2 = 30
    Sqrt = 31
    UMin = 38
    SMin = 39
    UMax = 41
    SMax = 42
    Fma = 50
    FindUMsb = 75
