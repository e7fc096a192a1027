"""The numbers that the SPIR-V specification gives to the instructions and operands in use here."""

from enum import IntEnum


class Opcode(IntEnum):
    Nop = 0
    Source = 3
    Name = 5
    MemberName = 6
    String = 7
    Line = 8
    Extension = 10
    ExtInstImport = 11
    ExtInst = 12
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeArray = 28
    TypeRuntimeArray = 29
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43
    ConstantComposite = 44
    ConstantNull = 46
    Function = 54
    FunctionEnd = 56
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    Decorate = 71
    MemberDecorate = 72
    CompositeConstruct = 80
    CompositeExtract = 81
    ConvertFToU = 109
    ConvertFToS = 110
    ConvertSToF = 111
    ConvertUToF = 112
    Bitcast = 124
    SNegate = 126
    FNegate = 127
    IAdd = 128
    FAdd = 129
    ISub = 130
    FSub = 131
    IMul = 132
    FMul = 133
    UDiv = 134
    SDiv = 135
    FDiv = 136
    UMod = 137
    SRem = 138
    UMulExtended = 151
    SMulExtended = 152
    IsNan = 156
    LogicalEqual = 164
    LogicalNotEqual = 165
    LogicalOr = 166
    LogicalAnd = 167
    LogicalNot = 168
    Select = 169
    IEqual = 170
    INotEqual = 171
    UGreaterThan = 172
    SGreaterThan = 173
    UGreaterThanEqual = 174
    SGreaterThanEqual = 175
    ULessThan = 176
    SLessThan = 177
    ULessThanEqual = 178
    SLessThanEqual = 179
    FOrdEqual = 180
    FUnordEqual = 181
    FOrdNotEqual = 182
    FUnordNotEqual = 183
    FOrdLessThan = 184
    FUnordLessThan = 185
    FOrdGreaterThan = 186
    FUnordGreaterThan = 187
    FOrdLessThanEqual = 188
    FUnordLessThanEqual = 189
    FOrdGreaterThanEqual = 190
    FUnordGreaterThanEqual = 191
    ShiftRightLogical = 194
    ShiftRightArithmetic = 195
    ShiftLeftLogical = 196
    BitwiseOr = 197
    BitwiseXor = 198
    BitwiseAnd = 199
    Not = 200
    BitFieldSExtract = 202
    BitFieldUExtract = 203
    AtomicAnd = 240
    AtomicOr = 241
    Phi = 245
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Return = 253
    NoLine = 317
    TypeTensorARM = 4163
    GraphConstantARM = 4181
    GraphEntryPointARM = 4182
    GraphARM = 4183
    GraphInputARM = 4184
    GraphSetOutputARM = 4185
    GraphEndARM = 4186
    TypeGraphARM = 4190
    SDot = 4450
    ConstantCompositeReplicateEXT = 4461


class Capability(IntEnum):
    Shader = 1
    Float16 = 9
    Int64 = 11
    Int16 = 22
    Int8 = 39
    TensorsARM = 4174
    GraphARM = 4191
    Float8EXT = 4212
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    BFloat16TypeKHR = 5116
    VulkanMemoryModel = 5345
    DotProductInput4x8BitPacked = 6018
    DotProduct = 6019


class Decoration(IntEnum):
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    NonWritable = 24
    Binding = 33
    DescriptorSet = 34
    Offset = 35
    NoContraction = 42


class StorageClass(IntEnum):
    UniformConstant = 0
    Input = 1
    StorageBuffer = 12


class BuiltIn(IntEnum):
    WorkgroupId = 26
    LocalInvocationId = 27


class ExecutionMode(IntEnum):
    LocalSize = 17
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class Glsl(IntEnum):
    """The extended instruction set GLSL.std.450."""

    RoundEven = 2
    Trunc = 3
    FAbs = 4
    SAbs = 5
    Floor = 8
    Ceil = 9
    Sqrt = 31
    InverseSqrt = 32
    FMin = 37
    UMin = 38
    SMin = 39
    FMax = 40
    UMax = 41
    SMax = 42
    Fma = 50
    FindUMsb = 75
