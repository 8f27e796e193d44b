//===- Interfaces.td - Op interfaces of the fp8 dialect ----*- tablegen -*-===//

#ifndef FP8_DIALECT_INTERFACES_TD
#define FP8_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Fp8_ShardableOpInterface : OpInterface<"ShardableOpInterface"> {
  let cppNamespace = "::mlir::fp8";
  let description = "An op that can say how its dimensions relate.";
  let methods = [
    InterfaceMethod<"", "::mlir::fp8::ShardingRule", "getShardingRule">
  ];
}

def Fp8_DifferentiableOpInterface : OpInterface<"DifferentiableOpInterface"> {
  let cppNamespace = "::mlir::fp8";
  let description = "An op with a gradient rule. All are external models.";
  let methods = [
    InterfaceMethod<"Adds to the gradients of the operands that need one.",
                    "::llvm::LogicalResult", "emitGradients",
                    (ins "::mlir::fp8::Tape &":$tape)>
  ];
}

def Fp8_ProductOpInterface : OpInterface<"ProductOpInterface"> {
  let cppNamespace = "::mlir::fp8";
  let description = "One of the three products of a linear layer.";
  let methods = [
    InterfaceMethod<"", "::llvm::StringRef", "getLayer">,
    InterfaceMethod<"", "::mlir::fp8::Product", "getProduct">,
    InterfaceMethod<"", "::mlir::Value", "getLhs">,
    InterfaceMethod<"", "::mlir::Value", "getRhs">,
    InterfaceMethod<"", "::mlir::OpOperand &", "getRhsMutable">,
    InterfaceMethod<"", "::mlir::Value", "getBias">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getBiasMutable">
  ];
}

def Fp8_CollectiveOpInterface : OpInterface<"CollectiveOpInterface"> {
  let cppNamespace = "::mlir::fp8";
  let description = "An op that exchanges data along one mesh axis.";
  let methods = [InterfaceMethod<"", "::mlir::StringAttr", "getAxisAttr">];
}

#endif // FP8_DIALECT_INTERFACES_TD
