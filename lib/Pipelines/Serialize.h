//===- Serialize.h - From a scheduled module to a .fp8x file ----*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_SERIALIZE_H
#define FP8_LIB_PIPELINES_SERIALIZE_H

#include "fp8/Codegen.h"
#include "fp8/Dialect/Program.h"
#include "program_generated.h"

namespace mlir::fp8 {

namespace fb = ::fp8::fb;

FailureOr<fb::ProgramT> describeProgram(ModuleOp module,
                                        ArrayRef<Binary> binaries);

/// The bytes of the file.
std::string serialize(const fb::ProgramT &program);

//===--- Shared by the parts of describeProgram ---------------------------===//

template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

fb::DType getDType(Type elementType);

/// The schema's `key` for each result of `prepare`, by name.
llvm::StringMap<uint64_t> fingerprintPrepared(func::FuncOp prepare);

/// Describes the steps of `func`. `locate` gives the place of any tensor in it.
FailureOr<std::unique_ptr<fb::FunctionT>>
describeFunction(func::FuncOp func,
                 const llvm::StringMap<unsigned> &kernelIndices,
                 function_ref<fb::Slice(Value)> locate);

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_SERIALIZE_H
