//===- TrainingOps.td - What training adds -----------------*- tablegen -*-===//

#ifndef FP8_DIALECT_TRAININGOPS_TD
#define FP8_DIALECT_TRAININGOPS_TD

include "fp8/Dialect/TransformerOps.td"

def Fp8_DropoutOp : Fp8_Op<"dropout", [
    Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Zeroes elements at random, and scales the others up";
  let description = [{
    Whether an element is dropped is a hash of the seed, the `stream` and the
    element's place in the whole tensor. So every mesh and target drops the same
    ones, and so does a recomputation. The others are divided by 1 - `rate`.

    ```mlir
    %y = fp8.dropout %x seed %seed {rate = 0.1, stream = 3} : tensor<8x32xf32>, tensor<i64>
    ```

    Constraints:
    - (C1) The rate is from 0 to 1.
  }];
  let arguments = (ins StaticShapeTensorOf<[F64, F32, BF16, F16]>:$input,
                       Fp8_Position:$seed, F64Attr:$rate, I64Attr:$stream);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat =
      "$input `seed` $seed attr-dict `:` type($input) `,` type($seed)";
  let hasVerifier = 1;
}

def Fp8_EmbeddingGradOp : Fp8_Op<"embedding_grad", [
    Pure, Fp8_Shardable, AllElementTypesMatch<["rows", "result"]>]> {
  let summary = "Adds each row into a table of zeros, at its id";
  let description = [{
    The gradient of `fp8.embedding`, and of any other read at computed indices.
    An id outside the table adds nothing. Rows of one id are summed in order.

    ```mlir
    %table = fp8.embedding_grad "tokens" %g, %ids
        : (tensor<2x8x32xf32>, tensor<2x8xi64>) -> tensor<100x32xf32>
    ```

    Constraints:
    - (C1), (C2) As for `fp8.embedding`, with the result as its table.
  }];
  let arguments = (ins StrAttr:$layer, StaticShapeTensorOf<[F64, F32]>:$rows,
                       StaticShapeTensorOf<[I32, I64]>:$ids);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat =
      "$layer $rows `,` $ids attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Fp8_AttentionGradOp : Fp8_Op<"attention_grad", [
    Pure, AttrSizedOperandSegments, Fp8_Shardable,
    AllElementTypesMatch<["query", "key", "value"]>,
    AllTypesMatch<["query", "query_grad"]>, AllTypesMatch<["key", "key_grad"]>,
    AllTypesMatch<["value", "value_grad"]>]> {
  let summary = "The gradients of `fp8.attention`";
  let description = [{
    Takes that op's operands and attributes, and its result's gradient. It
    computes the scores again, so the forward pass keeps none. A fourth result is
    the gradient of a mask of floats. That op's two results may follow the
    gradient, which spares a GPU from computing them again.

    ```mlir
    %dq, %dk, %dv = fp8.attention_grad %g of %q, %k, %v {scale = 0.125 : f32, causal}
        : (tensor<2x4x6x64xf32>, tensor<2x4x2x64xf32>, tensor<2x4x2x64xf32>, tensor<2x4x6x64xf32>)
        -> (tensor<2x4x6x64xf32>, tensor<2x4x2x64xf32>, tensor<2x4x2x64xf32>)
    ```

    Constraints:
    - (C1), (C2), (C3) As for `fp8.attention`, with the gradient as its result.
    - (C4) A fourth result has the type of the mask, which holds floats.
    - (C5) The gradient comes alone, or with both results.
  }];
  let arguments = (ins
      Fp8_Wide:$query, Fp8_Wide:$key, Fp8_Wide:$value,
      Optional<StaticShapeTensorOf<[I1, F32, BF16, F16]>>:$mask,
      Optional<Fp8_Position>:$position, Variadic<Fp8_Wide>:$given,
      F32Attr:$scale, UnitAttr:$causal,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window);
  let results = (outs Fp8_Wide:$query_grad, Fp8_Wide:$key_grad,
                      Fp8_Wide:$value_grad, Optional<Fp8_Wide>:$mask_grad);
  let assemblyFormat = [{
    $given `of` $query `,` $key `,` $value (`mask` $mask^)? (`at` $position^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    Value getGradient() { return getGiven().front(); }
    OpOperand &getGradientMutable() { return getGivenMutable()[0]; }
    /// Attention's result and log sums, or nothing.
    OperandRange getKept() { return getGiven().drop_front(); }
  }];
  let hasVerifier = 1;
}

def Fp8_BarrierOp : Fp8_Op<"barrier", [
    Pure, Fp8_Shardable, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor, as the backward pass receives it";
  let description = [{
    Nothing merges or fuses across it. So its input is what the forward pass
    keeps in memory, and a recomputation or a second gather stays apart from the
    first. The backward pass is all that depends on a barrier.

    ```mlir
    %kept = fp8.barrier %x : tensor<8x32xf8E4M3FN>
    ```
  }];
  let arguments = (ins Fp8_Tensor:$input);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Fp8_GradientOp : Fp8_Op<"gradient", [
    Pure, Fp8_Shardable, AllShapesMatch<["input", "result"]>]> {
  let summary = "A weight's finished gradient, spread as the weight is stored";
  let description = [{
    Ranks convert their partial sums to the result's type, and add them up here.
    Under `per_replica`, the ranks along `dp` hold gradients of different
    batches, which are added too.

    ```mlir
    %sum = fp8.gradient "w1.weight" %g : tensor<64x32xbf16> -> tensor<64x32xf32>
    ```

    Constraints:
    - (C1) It names an argument of its function, of the same shape. Once its
      sharding is recorded, the function may drop that argument.
  }];
  let arguments = (ins StrAttr:$weight,
                       StaticShapeTensorOf<[F64, F32, BF16, F16]>:$input,
                       UnitAttr:$per_replica);
  let results = (outs StaticShapeTensorOf<[F64, F32, BF16, F16]>:$result);
  let assemblyFormat =
      "$weight $input attr-dict `:` type($input) `->` type($result)";
  let extraClassDeclaration = [{
    /// The argument that it names.
    BlockArgument findWeight();
  }];
  let hasVerifier = 1;
}

#endif // FP8_DIALECT_TRAININGOPS_TD
