//===- TransformerOps.td - The layers beside linear ones ---*- tablegen -*-===//

#ifndef FP8_DIALECT_TRANSFORMEROPS_TD
#define FP8_DIALECT_TRANSFORMEROPS_TD

include "fp8/Dialect/Base.td"

def Fp8_Position : 0DTensorOf<[I64]>;

def Fp8_EmbeddingOp : Fp8_Op<"embedding", [
    Pure, Fp8_Shardable, AllElementTypesMatch<["table", "result"]>]> {
  let summary = "Looks up a row of a table for each id";
  let description = [{
    An id outside the table gives zeros. So ranks that each hold some rows give
    partial sums.

    ```mlir
    %x = fp8.embedding "tokens" %table, %ids
        : (tensor<100x32xf32>, tensor<2x8xi64>) -> tensor<2x8x32xf32>
    ```

    Constraints:
    - (C1) The table is a matrix.
    - (C2) The result has the shape of the ids, followed by the table's columns.
  }];
  let arguments = (ins StrAttr:$layer,
                       StaticShapeTensorOf<[F64, F32, BF16, F16]>:$table,
                       StaticShapeTensorOf<[I32, I64]>:$ids);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat =
      "$layer $table `,` $ids attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Fp8_AttentionOp : Fp8_Op<"attention", [
    Pure, AttrSizedOperandSegments, Fp8_Shardable,
    AllElementTypesMatch<["query", "key", "value", "result"]>]> {
  let summary = "softmax(scale · q·kᵀ + mask) · v, for each head";
  let description = [{
    | Tensor | Shape |
    |---|---|
    | `query` | [batch, queries, heads, depth] |
    | `key` | [batch, keys, key heads, depth] |
    | `value` | [batch, keys, key heads, value depth] |
    | `mask` | [batch or 1, heads or 1, queries or 1, keys] |
    | result | [batch, queries, heads, value depth] |

    Tokens come before heads, as the projections leave them. Each key head serves
    a run of neighbouring heads. A mask of i1 hides a key where it is false, and
    one of floats is added. Under `causal`, query i stands at p = `position` + i,
    and sees key j only if j ≤ p and, given a `window`, j > p - `window`. A query
    that sees no key gives zeros.

    A second result, of [batch, heads, queries], is only for `fp8.attention_grad`
    to read. It holds the logarithm of each softmax's denominator on a target whose
    gradient uses that, and zeros on any other.

    ```mlir
    %y = fp8.attention %q, %k, %v mask %real at %position {scale = 0.125 : f32, causal}
        : (tensor<2x4x6x64xf32>, tensor<2x32x2x64xf32>, tensor<2x32x2x64xf32>,
           tensor<2x1x1x32xi1>, tensor<i64>) -> tensor<2x4x6x64xf32>
    ```

    Constraints:
    - (C1) The tensors have the shapes above, with some keys and some depth.
    - (C2) The number of key heads divides that of heads.
    - (C3) A position or a window needs `causal`.
  }];
  let arguments = (ins
      Fp8_Wide:$query, Fp8_Wide:$key, Fp8_Wide:$value,
      Optional<StaticShapeTensorOf<[I1, F32, BF16, F16]>>:$mask,
      Optional<Fp8_Position>:$position,
      F32Attr:$scale, UnitAttr:$causal,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window);
  let results = (outs Fp8_Wide:$result,
                      Optional<StaticShapeTensorOf<[F32]>>:$log_sums);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`mask` $mask^)? (`at` $position^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// The dimensions of all tensors but the mask.
    static constexpr unsigned kBatch = 0, kTokens = 1, kHeads = 2, kDepth = 3;

    static RankedTensorType getLogSumsType(Value query);
  }];
  let hasVerifier = 1;
}

def Fp8_OverwriteOp : Fp8_Op<"overwrite", [
    Pure, Fp8_Shardable, AllElementTypesMatch<["input", "update", "result"]>,
    AllShapesMatch<["input", "result"]>]> {
  let summary = "A tensor with a run of one dimension replaced";
  let description = [{
    The run starts at `position`, which is clamped so that it fits. If the input
    is state that nothing reads afterwards, only the run is written: this is how
    a cache of keys and values grows.

    ```mlir
    %next = fp8.overwrite %cache with %keys dim 1 at %position
        : (tensor<2x32x64xf32>, tensor<2x4x64xf32>, tensor<i64>) -> tensor<2x32x64xf32>
    ```

    Constraints:
    - (C1) The update has the input's shape, but may be shorter along `dim`.
  }];
  let arguments = (ins Fp8_Tensor:$input, Fp8_Tensor:$update, I64Attr:$dim,
                       Fp8_Position:$position);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = [{
    $input `with` $update `dim` $dim `at` $position attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Fp8_DetachOp : Fp8_Op<"detach", [
    Pure, Fp8_Shardable, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor, through which no gradient flows";
  let description = [{
    ```mlir
    %constant = fp8.detach %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Fp8_Tensor:$input);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

#endif // FP8_DIALECT_TRANSFORMEROPS_TD
