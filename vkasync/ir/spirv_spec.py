"""The numbers that the SPIR-V and GLSL.std.450 specifications assign, under their own names.

`spirv_gen` writes them, and `frontend.glsl` reads them. This file is written by scripts/generate_spirv_spec.py.
"""

MAGIC = 0x07230203
VERSION_1_5 = 0x00010500

OpUndef = 1
OpName = 5
OpMemberName = 6
OpLine = 8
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
OpTypeMatrix = 24
OpTypeArray = 28
OpTypeRuntimeArray = 29
OpTypeStruct = 30
OpTypePointer = 32
OpTypeFunction = 33
OpConstantTrue = 41
OpConstantFalse = 42
OpConstant = 43
OpConstantComposite = 44
OpConstantSampler = 45
OpConstantNull = 46
OpSpecConstantTrue = 48
OpSpecConstantFalse = 49
OpSpecConstant = 50
OpSpecConstantComposite = 51
OpSpecConstantOp = 52
OpFunction = 54
OpFunctionParameter = 55
OpFunctionEnd = 56
OpFunctionCall = 57
OpVariable = 59
OpLoad = 61
OpStore = 62
OpAccessChain = 65
OpDecorate = 71
OpMemberDecorate = 72
OpVectorExtractDynamic = 77
OpVectorInsertDynamic = 78
OpVectorShuffle = 79
OpCompositeConstruct = 80
OpCompositeExtract = 81
OpCompositeInsert = 82
OpCopyObject = 83
OpTranspose = 84
OpConvertFToU = 109
OpConvertFToS = 110
OpConvertSToF = 111
OpConvertUToF = 112
OpUConvert = 113
OpSConvert = 114
OpFConvert = 115
OpQuantizeToF16 = 116
OpConvertPtrToU = 117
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
OpSDiv = 135
OpFDiv = 136
OpUMod = 137
OpSRem = 138
OpSMod = 139
OpFRem = 140
OpFMod = 141
OpVectorTimesScalar = 142
OpMatrixTimesScalar = 143
OpVectorTimesMatrix = 144
OpMatrixTimesVector = 145
OpMatrixTimesMatrix = 146
OpOuterProduct = 147
OpDot = 148
OpIAddCarry = 149
OpISubBorrow = 150
OpUMulExtended = 151
OpSMulExtended = 152
OpAny = 154
OpAll = 155
OpIsNan = 156
OpIsInf = 157
OpLogicalEqual = 164
OpLogicalNotEqual = 165
OpLogicalOr = 166
OpLogicalAnd = 167
OpLogicalNot = 168
OpSelect = 169
OpIEqual = 170
OpINotEqual = 171
OpUGreaterThan = 172
OpSGreaterThan = 173
OpUGreaterThanEqual = 174
OpSGreaterThanEqual = 175
OpULessThan = 176
OpSLessThan = 177
OpULessThanEqual = 178
OpSLessThanEqual = 179
OpFOrdEqual = 180
OpFUnordEqual = 181
OpFOrdNotEqual = 182
OpFUnordNotEqual = 183
OpFOrdLessThan = 184
OpFUnordLessThan = 185
OpFOrdGreaterThan = 186
OpFUnordGreaterThan = 187
OpFOrdLessThanEqual = 188
OpFUnordLessThanEqual = 189
OpFOrdGreaterThanEqual = 190
OpFUnordGreaterThanEqual = 191
OpShiftRightLogical = 194
OpShiftRightArithmetic = 195
OpShiftLeftLogical = 196
OpBitwiseOr = 197
OpBitwiseXor = 198
OpBitwiseAnd = 199
OpNot = 200
OpBitFieldInsert = 201
OpBitFieldSExtract = 202
OpBitFieldUExtract = 203
OpBitReverse = 204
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
OpPhi = 245
OpLoopMerge = 246
OpSelectionMerge = 247
OpLabel = 248
OpBranch = 249
OpBranchConditional = 250
OpSwitch = 251
OpReturn = 253
OpReturnValue = 254
OpUnreachable = 255
OpNoLine = 317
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
OpCopyLogical = 400
OpTypeCooperativeMatrixKHR = 4456
OpCooperativeMatrixLoadKHR = 4457
OpCooperativeMatrixStoreKHR = 4458
OpCooperativeMatrixMulAddKHR = 4459
OpCooperativeMatrixLengthKHR = 4460
OpReadClockKHR = 5056
OpAtomicFAddEXT = 6035


class Semantics:
    Relaxed = 0x0000
    Acquire = 0x0002
    Release = 0x0004
    AcquireRelease = 0x0008
    UniformMemory = 0x0040
    WorkgroupMemory = 0x0100
    MakeAvailable = 0x2000
    MakeVisible = 0x4000


class MemoryAccess:
    Volatile = 0x0001
    Aligned = 0x0002
    NonPrivatePointer = 0x0020


class ExecutionModel:
    GLCompute = 5


class AddressingModel:
    PhysicalStorageBuffer64 = 5348


class MemoryModel:
    Vulkan = 3


class ExecutionMode:
    LocalSize = 17
    DenormPreserve = 4459
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class StorageClass:
    Input = 1
    Workgroup = 4
    Private = 6
    Function = 7
    PushConstant = 9
    PhysicalStorageBuffer = 5349


class FPRoundingMode:
    RTE = 0


class Decoration:
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Offset = 35
    FPRoundingMode = 39
    NoContraction = 42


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


class Capability:
    Shader = 1
    Float16 = 9
    Float64 = 10
    Int64 = 11
    Int64Atomics = 12
    Int16 = 22
    Int8 = 39
    GroupNonUniform = 61
    GroupNonUniformArithmetic = 63
    GroupNonUniformBallot = 64
    GroupNonUniformShuffle = 65
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    DenormPreserve = 4464
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    ShaderClockKHR = 5055
    BFloat16TypeKHR = 5116
    BFloat16CooperativeMatrixKHR = 5118
    VulkanMemoryModel = 5345
    VulkanMemoryModelDeviceScope = 5346
    PhysicalStorageBufferAddresses = 5347
    CooperativeMatrixKHR = 6022
    AtomicFloat32AddEXT = 6033
    AtomicFloat64AddEXT = 6034


class CooperativeMatrixLayout:
    RowMajorKHR = 0
    ColumnMajorKHR = 1


class CooperativeMatrixUse:
    MatrixAKHR = 0
    MatrixBKHR = 1
    MatrixAccumulatorKHR = 2


class FPEncoding:
    BFloat16KHR = 0


class Glsl:
    Round = 1
    RoundEven = 2
    Trunc = 3
    FAbs = 4
    SAbs = 5
    FSign = 6
    SSign = 7
    Floor = 8
    Ceil = 9
    Fract = 10
    Radians = 11
    Degrees = 12
    Sin = 13
    Cos = 14
    Tan = 15
    Asin = 16
    Acos = 17
    Atan = 18
    Sinh = 19
    Cosh = 20
    Tanh = 21
    Asinh = 22
    Acosh = 23
    Atanh = 24
    Atan2 = 25
    Pow = 26
    Exp = 27
    Log = 28
    Exp2 = 29
    Log2 = 30
    Sqrt = 31
    InverseSqrt = 32
    Determinant = 33
    MatrixInverse = 34
    Modf = 35
    ModfStruct = 36
    FMin = 37
    UMin = 38
    SMin = 39
    FMax = 40
    UMax = 41
    SMax = 42
    FClamp = 43
    UClamp = 44
    SClamp = 45
    FMix = 46
    IMix = 47
    Step = 48
    SmoothStep = 49
    Fma = 50
    Frexp = 51
    FrexpStruct = 52
    Ldexp = 53
    PackSnorm4x8 = 54
    PackUnorm4x8 = 55
    PackSnorm2x16 = 56
    PackUnorm2x16 = 57
    PackHalf2x16 = 58
    PackDouble2x32 = 59
    UnpackSnorm2x16 = 60
    UnpackUnorm2x16 = 61
    UnpackHalf2x16 = 62
    UnpackSnorm4x8 = 63
    UnpackUnorm4x8 = 64
    UnpackDouble2x32 = 65
    Length = 66
    Distance = 67
    Cross = 68
    Normalize = 69
    FaceForward = 70
    Reflect = 71
    Refract = 72
    FindILsb = 73
    FindSMsb = 74
    FindUMsb = 75
    InterpolateAtCentroid = 76
    InterpolateAtSample = 77
    InterpolateAtOffset = 78
    NMin = 79
    NMax = 80
    NClamp = 81
