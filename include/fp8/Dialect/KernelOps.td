//===- KernelOps.td - What fusion and scheduling leave -----*- tablegen -*-===//

#ifndef FP8_DIALECT_KERNELOPS_TD
#define FP8_DIALECT_KERNELOPS_TD

include "fp8/Dialect/Base.td"
include "mlir/IR/SymbolInterfaces.td"

def Fp8_ViewOp : Fp8_Op<"view", [
    Pure, AllElementTypesMatch<["input", "result"]>,
    AllElementCountsMatch<["input", "result"]>]> {
  let summary = "The same row-major memory, under another shape";
  let description = [{
    Every reshape becomes this once tensors are local.

    ```mlir
    %flat = fp8.view %x : tensor<4x64x32xf32> -> tensor<256x32xf32>
    ```
  }];
  let arguments = (ins Fp8_Tensor:$input);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def Fp8_CopyOp : Fp8_Op<"copy", [
    MemoryEffects<[MemWrite]>, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor, in memory of its own";
  let description = [{
    ```mlir
    %twin = fp8.copy %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Fp8_Tensor:$input);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Fp8_JoinOp : Fp8_Op<"join", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The elements of all pieces in turn, without a copy";
  let description = [{
    The steps that make the pieces write them side by side.

    ```mlir
    %y = fp8.join %a, %b : (tensor<8x32xf32>, tensor<8x32xf32>) -> tensor<16x32xf32>
    ```

    Constraints:
    - (C1) The result has as many elements as the pieces together.
    - (C2) Each piece takes a positive multiple of 256 bytes.
  }];
  let arguments = (ins Variadic<Fp8_Tensor>:$pieces);
  let results = (outs Fp8_Tensor:$result);
  let assemblyFormat = "$pieces attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Fp8_PackOp : Fp8_Op<"pack", [
    Pure, AllShapesMatch<["input", "result"]>,
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Lays a weight out for the CPU's GEMM";
  let description = [{
    ```mlir
    %packed = fp8.pack %w : tensor<64x32xf8E4M3FN> -> tensor<64x32xf8E4M3FN, #fp8.packed>
    ```

    Constraints:
    - (C1) The input is a plain matrix, and the result a packed one.
    - (C2) Integers have a format, and the encoding has 4 bits if that has.
  }];
  let arguments = (ins Fp8_Stored:$input, OptionalAttr<Fp8_IntegerFormat>:$format);
  let results = (outs Fp8_Stored:$result);
  let assemblyFormat =
      "$input (`as` $format^)? attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Fp8_BatchMatmulOp : Fp8_Op<"batch_matmul", [
    Pure, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Independent products lhs·rhsᵀ, for the target's library";
  let description = [{
    Sums accumulate in f32, and round once.

    ```mlir
    %scores = fp8.batch_matmul %q, %k
        : (tensor<6x16x64xbf16>, tensor<6x32x64xbf16>) -> tensor<6x16x32xf32>
    ```

    Constraints:
    - (C1) It takes [B, M, K] and [B, N, K] to [B, M, N], and no extent is 0.
    - (C2) The result has the operands' element type, or f32.
  }];
  let arguments = (ins Fp8_Wide:$lhs, Fp8_Wide:$rhs);
  let results = (outs Fp8_Wide:$result);
  let assemblyFormat =
      "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Fp8_LaunchOp : Fp8_Op<"launch", [
    Pure, AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a generated kernel";
  let description = [{
    ```mlir
    %q = fp8.launch @kernels::@cast(%x) : (tensor<8x32xf32>) -> tensor<8x32xf8E4M3FN>
    ```

    With `over`, the first results start out as those tensors, and the kernel
    changes them in place. Once a function is scheduled, each pair shares its memory.

    Constraints:
    - (C1) The kernel takes the inputs and then the results, as flat memrefs.
    - (C2) The tensors of `over` have the types of the first results.
  }];
  let arguments = (ins SymbolRefAttr:$kernel, Variadic<Fp8_Tensor>:$inputs,
                       Variadic<Fp8_Tensor>:$overwritten);
  let results = (outs Variadic<Fp8_Tensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` (`over` $overwritten^ `:` type($overwritten))?
    attr-dict `:` functional-type($inputs, results)
  }];
  let hasVerifier = 1;
}

def Fp8_WaitOp : Fp8_Op<"wait", [MemoryEffects<[MemWrite]>]> {
  let summary = "Waits for the function's first `count` collectives";
  let description = [{
    Once a function is scheduled, its collectives run in order on a stream of
    their own. Their tensors are in use until a wait covers them.

    ```mlir
    fp8.wait 2
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$count);
  let assemblyFormat = "$count attr-dict";
}

def Fp8_ParallelOp : Fp8_Op<"parallel", [
    RecursiveMemoryEffects, SingleBlock]> {
  let summary = "A loop of a kernel, whose iterations may run in any order";
  let description = [{
    A kernel is a loop over *rows*. Inside it, scalar code alternates with loops
    over *lanes*, whose yielded values are folded into results. A second loop
    over rows starts once the first has finished.

    ```mlir
    fp8.parallel 256 {
    ^bb0(%row: index):
      %sum = fp8.parallel 32 fold ["addf"] -> f32 {
      ^bb0(%lane: index):
        ...
        fp8.yield %element : f32
      }
      memref.store %sum, %sums[%row] : memref<256xf32>
      fp8.yield
    }
    ```

    Constraints:
    - (C1) The body takes one index, and yields the types of the results.
    - (C2) Each result has a fold, named as `memref.atomic_rmw` names them.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$extent,
                       OptionalAttr<StrArrayAttr>:$folds);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $extent (`fold` $folds^ `->` type($results))? $region attr-dict
  }];
  let extraClassDeclaration = [{
    Value getIndex() { return getBody()->getArgument(0); }
    arith::AtomicRMWKind getFold(unsigned result);
  }];
  let hasRegionVerifier = 1;
}

def Fp8_YieldOp : Fp8_Op<"yield", [Pure, Terminator, HasParent<"ParallelOp">]> {
  let summary = "Ends an iteration of `fp8.parallel`";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Fp8_NarrowOp : Fp8_Op<"narrow", [
    Pure, Elementwise, Scalarizable, Vectorizable, Tensorizable]> {
  let summary = "Saturates and rounds f32 to float8, inside a kernel";
  let description = [{
    The arithmetic of `fp8.cast`, which `arith.truncf` cannot state.

    ```mlir
    %code = fp8.narrow %value : f32 to f8E4M3FN
    ```
  }];
  let arguments = (ins AnyTypeOf<[F32, FixedVectorOfNonZeroRankOf<[F32]>]>:$input);
  let results = (outs AnyTypeOf<[Fp8_Format,
                                 FixedVectorOfNonZeroRankOf<Fp8_Formats>]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
}

#endif // FP8_DIALECT_KERNELOPS_TD
