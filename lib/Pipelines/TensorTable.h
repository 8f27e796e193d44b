//===- TensorTable.h - A program's list of tensors --------------*- C++ -*-===//

#ifndef FP8_LIB_PIPELINES_TENSORTABLE_H
#define FP8_LIB_PIPELINES_TENSORTABLE_H

#include "Pipelines/Serialize.h"

namespace mlir::fp8 {

/// Adds to `program.tensors`, once for all that are described alike.
class TensorTable {
public:
  TensorTable(fb::ProgramT &program, const Mesh &mesh)
      : program(program), mesh(mesh) {}

  /// Both give the tensor's index.
  unsigned intern(const Port &port);
  unsigned intern(DenseElementsAttr elements);

private:
  fb::ProgramT &program;
  const Mesh &mesh;
  /// By role, name, whole type, sharding and stages.
  DenseMap<std::tuple<unsigned, Attribute, Type, Attribute, Attribute>,
           unsigned>
      ports;
  DenseMap<Attribute, unsigned> constants;
};

} // namespace mlir::fp8

#endif // FP8_LIB_PIPELINES_TENSORTABLE_H
