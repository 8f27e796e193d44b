//===- LayerOps.td - Linear layers, plain and quantized ----*- tablegen -*-===//

#ifndef FP8_DIALECT_LAYEROPS_TD
#define FP8_DIALECT_LAYEROPS_TD

include "fp8/Dialect/Base.td"

def Fp8_LinearOp
    : Fp8_Op<"linear", [Pure, Fp8_Shardable, Fp8_ProductOpInterface]> {
  let summary = "One product of a linear layer";
  let description = [{
    With x of shape [..., K], W of [N, K] and the output's gradient g of
    [..., N]:

    | `product` | `lhs` | `rhs` | Result |
    |---|---|---|---|
    | `forward` | x | W | x·Wᵀ + bias, [..., N] |
    | `input_grad` | g | W | g·W, [..., K] |
    | `weight_grad` | g | x | gᵀ·x, [N, K] |

    Sums accumulate in f32, and round once, after the bias.

    ```mlir
    %y = fp8.linear "w1" forward %x, %w bias %b
        : (tensor<4x8x32xf32>, tensor<64x32xf32>, tensor<64xf32>) -> tensor<4x8x64xf32>
    ```

    Constraints:
    - (C1) Operands and result have the shapes above.
    - (C2) Only `forward` takes a bias, of shape [N] and the result's element type.
  }];
  let arguments = (ins StrAttr:$layer, Fp8_Product:$product, Fp8_Wide:$lhs,
                       Fp8_Wide:$rhs, Optional<Fp8_Wide>:$bias);
  let results = (outs Fp8_Wide:$result);
  let assemblyFormat = [{
    $layer $product $lhs `,` $rhs (`bias` $bias^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Fp8_ScaledMatmulOp : Fp8_Op<"scaled_matmul", [
    Pure, AttrSizedOperandSegments, Fp8_Shardable, Fp8_ProductOpInterface]> {
  let summary = "A product of quantized operands";
  let description = [{
    What `fp8.linear` gives for the dequantized operands. An operand without
    scales stands for itself, so this op also serves unquantized layers.

    ```mlir
    %y = fp8.scaled_matmul "w1" forward %xq scale %dx block [-1, -1], %wq scale %dw block [1, -1]
        : (tensor<8x32xf8E4M3FN>, tensor<1x1xf32>, tensor<64x32xf8E4M3FN>, tensor<64x1xf32>)
        -> tensor<8x64xbf16>
    ```

    Constraints:
    - (C1), (C2) As for `fp8.linear`.
    - (C3) Scales come with a block, and have one element for each block.
  }];
  let arguments = (ins StrAttr:$layer, Fp8_Product:$product,
                       Fp8_Factor:$lhs, Optional<Fp8_Scales>:$lhs_scales,
                       OptionalAttr<DenseI64ArrayAttr>:$lhs_block,
                       Fp8_Factor:$rhs, Optional<Fp8_Scales>:$rhs_scales,
                       OptionalAttr<DenseI64ArrayAttr>:$rhs_block,
                       Optional<Fp8_Wide>:$bias);
  let results = (outs Fp8_Wide:$result);
  let builders = [
    OpBuilder<(ins "Type":$type, "StringRef":$layer, "Product":$product,
                   "const Scaled &":$lhs, "const Scaled &":$rhs,
                   "Value":$bias), [{
      build($_builder, $_state, type, layer, product, lhs.data, lhs.scales,
            lhs.block, rhs.data, rhs.scales, rhs.block, bias);
    }]>
  ];
  let assemblyFormat = [{
    $layer $product
    $lhs (`scale` $lhs_scales^ `block` $lhs_block)? `,`
    $rhs (`scale` $rhs_scales^ `block` $rhs_block)? (`bias` $bias^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    Scaled getScaledLhs() {
      return {getLhs(), getLhsScales(), getLhsBlockAttr()};
    }
    Scaled getScaledRhs() {
      return {getRhs(), getRhsScales(), getRhsBlockAttr()};
    }
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

#endif // FP8_DIALECT_LAYEROPS_TD
