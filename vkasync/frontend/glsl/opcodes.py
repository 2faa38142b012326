"""The numbers of the SPIR-V instructions that can be translated. Each row counts on from its number."""

_CORE = {
    1: "Undef",
    5: "Name MemberName",
    8: "Line",
    11: "ExtInstImport ExtInst",
    19: "TypeVoid TypeBool TypeInt TypeFloat TypeVector TypeMatrix",
    28: "TypeArray",
    30: "TypeStruct",
    32: "TypePointer",
    41: "ConstantTrue ConstantFalse Constant ConstantComposite",
    46: "ConstantNull",
    54: "Function FunctionParameter FunctionEnd FunctionCall",
    59: "Variable",
    61: "Load Store",
    65: "AccessChain",
    77: "VectorExtractDynamic",
    79: "VectorShuffle CompositeConstruct CompositeExtract CompositeInsert CopyObject Transpose",
    109: "ConvertFToU ConvertFToS ConvertSToF ConvertUToF UConvert SConvert FConvert",
    124: "Bitcast",
    126: "SNegate FNegate IAdd FAdd ISub FSub IMul FMul UDiv SDiv FDiv UMod",
    139: "SMod",
    141: "FMod VectorTimesScalar MatrixTimesScalar VectorTimesMatrix MatrixTimesVector MatrixTimesMatrix",
    147: "OuterProduct Dot IAddCarry ISubBorrow UMulExtended SMulExtended",
    154: "Any All IsNan IsInf",
    164: "LogicalEqual LogicalNotEqual LogicalOr LogicalAnd LogicalNot Select IEqual INotEqual",
    172: "UGreaterThan SGreaterThan UGreaterThanEqual SGreaterThanEqual ULessThan SLessThan ULessThanEqual",
    179: "SLessThanEqual FOrdEqual",
    183: "FUnordNotEqual FOrdLessThan",
    186: "FOrdGreaterThan",
    188: "FOrdLessThanEqual",
    190: "FOrdGreaterThanEqual",
    194: "ShiftRightLogical ShiftRightArithmetic ShiftLeftLogical BitwiseOr BitwiseXor BitwiseAnd Not",
    201: "BitFieldInsert BitFieldSExtract BitFieldUExtract BitReverse BitCount",
    245: "Phi LoopMerge SelectionMerge Label Branch BranchConditional Switch",
    253: "Return ReturnValue Unreachable",
    317: "NoLine",
}
_GLSL_STD_450 = {
    1: "Round RoundEven Trunc FAbs SAbs FSign SSign Floor Ceil Fract Radians Degrees",
    13: "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Atan2",
    26: "Pow Exp Log Exp2 Log2 Sqrt InverseSqrt Determinant MatrixInverse Modf ModfStruct",
    37: "FMin UMin SMin FMax UMax SMax FClamp UClamp SClamp FMix",
    48: "Step SmoothStep Fma",
    52: "FrexpStruct Ldexp PackSnorm4x8 PackUnorm4x8 PackSnorm2x16 PackUnorm2x16 PackHalf2x16",
    59: "PackDouble2x32 UnpackSnorm2x16 UnpackUnorm2x16 UnpackHalf2x16 UnpackSnorm4x8 UnpackUnorm4x8",
    65: "UnpackDouble2x32 Length Distance Cross Normalize FaceForward Reflect Refract",
    73: "FindILsb FindSMsb FindUMsb",
}


def _numbered(rows: dict[int, str]) -> dict[int, str]:
    return {number: name for first, row in rows.items() for number, name in enumerate(row.split(), first)}


CORE, GLSL_STD_450 = _numbered(_CORE), _numbered(_GLSL_STD_450)
