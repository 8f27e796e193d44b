//===- QuantizationOps.td - To float8 and back -------------*- tablegen -*-===//

#ifndef FP8_DIALECT_QUANTIZATIONOPS_TD
#define FP8_DIALECT_QUANTIZATIONOPS_TD

include "fp8/Dialect/Base.td"

def Fp8_AmaxOp : Fp8_Op<"amax", [Pure, Fp8_Shardable]> {
  let summary = "The largest magnitude in each block";
  let description = [{
    NaN if the block holds one, and 0 if it is empty.

    ```mlir
    %amax = fp8.amax %x block [1, -1] : tensor<16x48xbf16> -> tensor<16x1xf32>
    ```

    Constraints:
    - (C1) The block has an extent, positive or -1, for each dimension.
    - (C2) The result has one element for each block.
  }];
  let arguments = (ins Fp8_Wide:$input, DenseI64ArrayAttr:$block);
  let results = (outs Fp8_Scales:$result);
  let builders = [OpBuilder<(ins "Value":$input, "ArrayRef<int64_t>":$block)>];
  let assemblyFormat =
      "$input `block` $block attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Fp8_ScaleOp : Fp8_Op<"scale", [
    Pure, Fp8_Shardable,
    AllTypesMatch<["amax", "quantize", "dequantize"]>]> {
  let summary = "The scales that fit an amax to a format";
  let description = [{
    `quantize` is the format's largest value divided by max(`amax`, `floor`),
    correctly rounded; `pow2` then rounds it down to a power of two.
    `dequantize` is its reciprocal. NaN propagates.

    ```mlir
    %s, %d = fp8.scale pow2 %amax for f8E4M3FN : tensor<16x1xf32>
    ```

    Constraints:
    - (C1) `floor` is large enough for `quantize` to be finite.
  }];
  let arguments = (ins Fp8_ScaleRule:$rule, Fp8_Scales:$amax,
                       TypeAttrOf<Fp8_Format>:$format,
                       DefaultValuedAttr<F32Attr, "1e-12f">:$floor);
  let results = (outs Fp8_Scales:$quantize, Fp8_Scales:$dequantize);
  let assemblyFormat = "$rule $amax `for` $format attr-dict `:` type($amax)";
  let hasVerifier = 1;
}

def Fp8_CastOp : Fp8_Op<"cast", [
    Pure, Fp8_Shardable, AllShapesMatch<["input", "result"]>]> {
  let summary = "Scales, saturates and rounds to float8";
  let description = [{
    Multiplies each element by its block's scale in f32, clamps it to the
    format's range, and rounds to nearest even. Infinity saturates, and NaN stays
    NaN. Without scales, nothing is multiplied.

    ```mlir
    %q = fp8.cast %x scale %s block [1, -1]
        : (tensor<16x48xbf16>, tensor<16x1xf32>) -> tensor<16x48xf8E4M3FN>
    ```

    Constraints:
    - (C1) Scales come with a block, and have one element for each block.
  }];
  let arguments = (ins Fp8_Wide:$input, Optional<Fp8_Scales>:$scales,
                       OptionalAttr<DenseI64ArrayAttr>:$block);
  let results = (outs Fp8_Codes:$result);
  let assemblyFormat = [{
    $input (`scale` $scales^ `block` $block)? attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    Scaled getScaled() { return {getInput(), getScales(), getBlockAttr()}; }
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Fp8_DequantizeOp : Fp8_Op<"dequantize", [
    Pure, Fp8_Shardable, AllShapesMatch<["input", "result"]>]> {
  let summary = "Widens codes and applies their scales";
  let description = [{
    Multiplies each element by its block's scale in f32, and rounds once.

    ```mlir
    %x = fp8.dequantize %q scale %d block [1, -1]
        : (tensor<16x48xf8E4M3FN>, tensor<16x1xf32>) -> tensor<16x48xbf16>
    ```

    Constraints:
    - (C1) Scales come with a block, and have one element for each block.
  }];
  let arguments = (ins Fp8_Factor:$input, Optional<Fp8_Scales>:$scales,
                       OptionalAttr<DenseI64ArrayAttr>:$block);
  let results = (outs Fp8_Wide:$result);
  let assemblyFormat = [{
    $input (`scale` $scales^ `block` $block)? attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    Scaled getScaled() { return {getInput(), getScales(), getBlockAttr()}; }
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

#endif // FP8_DIALECT_QUANTIZATIONOPS_TD
