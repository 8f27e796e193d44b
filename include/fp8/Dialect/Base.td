//===- Base.td - The fp8 dialect and its attributes --------*- tablegen -*-===//

#ifndef FP8_DIALECT_BASE_TD
#define FP8_DIALECT_BASE_TD

include "fp8/Dialect/Interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Fp8_Dialect : Dialect {
  let name = "fp8";
  let cppNamespace = "::mlir::fp8";
  let summary = "Float8 casts, scaled matmuls and sharded collectives";
  let description = [{
    Ordinary math stays in upstream `linalg`, `tensor`, `arith` and `math`, on
    static tensors. This dialect adds what they lack.

    A *block* gives, for each dimension of a tensor, how many elements share a
    scale; -1 is the whole dimension, and a last block may be short. Scales have
    the tensor's rank, and one element for each block.

    Integer codes are `i8`, one to a byte, and `as si8`, `ui8`, `si4` or `ui4` says
    how to read them. They may have *zero points*: an `i8` for each scale, signed
    as the codes are. A code stands for (code - zero point) × scale.

    Numbered constraints recur in the verifiers and in the names of their tests.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

class Fp8_Op<string mnemonic, list<Trait> traits = []>
    : Op<Fp8_Dialect, mnemonic, traits>;

defvar Fp8_Shardable = DeclareOpInterfaceMethods<Fp8_ShardableOpInterface>;

//===--- Types ------------------------------------------------------------===//

defvar Fp8_Formats = [F8E4M3FN, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ];
defvar Fp8_WideFloats = [F32, BF16, F16];

def Fp8_Format : AnyTypeOf<Fp8_Formats, "float8 format", "::mlir::FloatType">;
def Fp8_Tensor : StaticShapeTensorOf<[AnyType]>;
def Fp8_Codes : StaticShapeTensorOf<!listconcat(Fp8_Formats, [I8])>;
def Fp8_Wide : StaticShapeTensorOf<Fp8_WideFloats>;
def Fp8_Factor : StaticShapeTensorOf<!listconcat(Fp8_Formats, Fp8_WideFloats)>;
def Fp8_Stored
    : StaticShapeTensorOf<!listconcat(Fp8_Formats, [I8], Fp8_WideFloats)>;
def Fp8_Scales : StaticShapeTensorOf<[F32]>;
def Fp8_StoredScales : StaticShapeTensorOf<[F32, F8E8M0FNU]>;
def Fp8_ZeroPoints : StaticShapeTensorOf<[I8]>;

//===--- Enumerations -----------------------------------------------------===//

class Fp8_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::mlir::fp8";
}

def Fp8_Product : Fp8_Enum<"Product", "which product of a linear layer", [
  I32EnumAttrCase<"Forward", 0, "forward">,
  I32EnumAttrCase<"InputGrad", 1, "input_grad">,
  I32EnumAttrCase<"WeightGrad", 2, "weight_grad">
]>;

def Fp8_ScaleRule : Fp8_Enum<"ScaleRule", "how an amax becomes a scale", [
  I32EnumAttrCase<"Exact", 0, "exact">,
  I32EnumAttrCase<"Pow2", 1, "pow2">,
  I32EnumAttrCase<"E8M0", 2, "e8m0">,
  I32EnumAttrCase<"E8M0Floor", 3, "e8m0_floor">
]>;

def Fp8_Side : Fp8_Enum<"Side", "one side of zero", [
  I32EnumAttrCase<"Positive", 0, "positive">,
  I32EnumAttrCase<"Negative", 1, "negative">
]>;

def Fp8_IntegerFormat : Fp8_Enum<"IntegerFormat", "the range of integer codes", [
  I32EnumAttrCase<"SI8", 0, "si8">,
  I32EnumAttrCase<"UI8", 1, "ui8">,
  I32EnumAttrCase<"SI4", 2, "si4">,
  I32EnumAttrCase<"UI4", 3, "ui4">
]>;

// The values are those of the schema's ScaleLayout.
def Fp8_ScaleLayout : Fp8_Enum<"ScaleLayout", "how a library wants scales", [
  I32EnumAttrCase<"Panels", 1, "panels">,
  I32EnumAttrCase<"DepthMajor", 2, "depth_major">,
  I32EnumAttrCase<"PaddedRows", 3, "padded_rows">,
  I32EnumAttrCase<"Tiles", 4, "tiles">
]>;

def Fp8_Combiner : Fp8_Enum<"Combiner", "how partial values combine", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Max", 1, "max">
]>;

//===--- Attributes -------------------------------------------------------===//

def Fp8_ShardingAttr : AttrDef<Fp8_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "How a tensor is spread over the mesh";
  let description = [{
    Lists, for each dimension, the mesh axes that split it, outermost first.
    `tp:22` gives the ranks along `tp` 22 elements each, in order, until none
    are left, so shards may be uneven or empty. A later axis splits what an
    earlier one dealt out. Without a number, the chunk is `torch.chunk`'s.

    A fused layer concatenates several outputs, such as q, k and v.
    `tp:640 parts [3, 1, 1]` cuts the dimension, and each chunk, in that ratio: a
    rank holds its 384 elements of q, then its 128 of k, then its 128 of v.

    A trailing `sum {...}` or `max {...}` says that ranks along those axes hold
    partial values. Along any other axis they hold equal copies.

    ```mlir
    #fp8.sharding<[ {dp:128, tp:64}, {} ]>
    #fp8.sharding<[ {dp}, {} ], sum {tp}>
    ```

    Constraints:
    - (C1) It has one entry for each dimension of its tensor.
    - (C2) Every axis is in the mesh, and appears once.
    - (C3) Each axis's chunks cover what it splits.
    - (C4) Only a dimension's first axis has parts, whose sum divides both the
      dimension and the chunk.
  }];
  let parameters = (ins
    "unsigned":$rank,
    ArrayRefParameter<"Split", "ordered by dimension">:$splits,
    ArrayRefParameter<"StringAttr">:$partialAxes,
    "Combiner":$combiner);
  let builders = [
    AttrBuilder<(ins "unsigned":$rank, CArg<"ArrayRef<Split>", "{}">:$splits,
                     CArg<"ArrayRef<StringAttr>", "{}">:$partialAxes,
                     CArg<"Combiner", "Combiner::Sum">:$combiner), [{
      // Equal shardings must be one attribute.
      SmallVector<Split> sorted(splits);
      llvm::stable_sort(sorted, [](Split a, Split b) { return a.dim < b.dim; });
      return Base::get($_ctxt, rank, ArrayRef(sorted), partialAxes,
                       partialAxes.empty() ? Combiner::Sum : combiner);
    }]>
  ];
  let skipDefaultBuilders = 1;
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    ArrayRef<Split> getSplits(unsigned dim) const;
    bool isPartial() const { return !getPartialAxes().empty(); }
    ShardingAttr withoutPartial() const;

    /// Checks C1 to C4 for a tensor of `shape`.
    LogicalResult verifyFor(ArrayRef<int64_t> shape, const Mesh &mesh,
                            function_ref<InFlightDiagnostic()> emitError) const;

    /// Fills in omitted chunks, and drops axes of one rank. The methods below
    /// need a resolved sharding.
    ShardingAttr resolve(ArrayRef<int64_t> shape, const Mesh &mesh) const;

    /// The shape of what `rank` holds of a tensor of `shape`.
    SmallVector<int64_t> getLocalShape(ArrayRef<int64_t> shape,
                                       const Mesh &mesh, int64_t rank) const;
  }];
}

def Fp8_PackedAttr : AttrDef<Fp8_Dialect, "Packed"> {
  let mnemonic = "packed";
  let summary = "The encoding of a matrix that `fp8.pack` has laid out";
  let description = "`#fp8.packed<4>` holds 4-bit codes, two to a byte.";
  let parameters = (ins DefaultValuedParameter<"unsigned", "0">:$bits);
  let assemblyFormat = "(`<` $bits^ `>`)?";
}

#endif // FP8_DIALECT_BASE_TD
