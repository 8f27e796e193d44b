//===- Evaluation.cpp - Runs a graph, one operation at a time -------------===//
//
// It knows nothing of attention. Each result is rounded to its tensor's type,
// so a query that sees no key gives NaN.
//
//===----------------------------------------------------------------------===//

#include "cudnn/Graph.h"
#include "support/Formats.h"

namespace fp8::sim::cudnn {
namespace {

/// A tensor's elements, row-major.
struct Values {
  explicit Values(Dims dims, float fill = 0)
      : dims(dims), elements(dims[0] * dims[1] * dims[2] * dims[3], fill) {}

  /// Where the element lies that covers `at` of a shape that is no smaller.
  /// That serves both for broadcasts and for groups of heads.
  size_t cover(const Dims &at, const Dims &larger) const {
    size_t offset = 0;
    for (size_t dim = 0; dim < dims.size(); ++dim)
      offset = offset * dims[dim] + (dims[dim] == larger[dim]
                                         ? at[dim]
                                         : at[dim] * dims[dim] / larger[dim]);
    return offset;
  }

  /// Calls `body(element, its indices)`.
  template <typename Body>
  void forEach(Body body) {
    float *element = elements.data();
    Dims at;
    for (at[0] = 0; at[0] < dims[0]; ++at[0])
      for (at[1] = 0; at[1] < dims[1]; ++at[1])
        for (at[2] = 0; at[2] < dims[2]; ++at[2])
          for (at[3] = 0; at[3] < dims[3]; ++at[3])
            body(*element++, at);
  }

  Dims dims;
  std::vector<float> elements;
};

Format formatOf(const Tensor &tensor) {
  return tensor.type == CUDNN_DATA_HALF ? f16 : bf16;
}

size_t offsetOf(const Tensor &tensor, const Dims &at) {
  size_t offset = 0;
  for (size_t dim = 0; dim < at.size(); ++dim)
    offset += at[dim] * tensor.strides[dim];
  return offset * tensor.elementBytes();
}

void roundTo(const Tensor &tensor, Values &values) {
  if (tensor.type == CUDNN_DATA_HALF || tensor.type == CUDNN_DATA_BFLOAT16)
    for (float &element : values.elements)
      element = decode(formatOf(tensor), encode(formatOf(tensor), element));
}

Values load(const Tensor &tensor, const View &view) {
  Values values(tensor.dims);
  values.forEach([&](float &element, const Dims &at) {
    uint32_t code = 0;
    std::memcpy(&code, view.data + offsetOf(tensor, at), tensor.elementBytes());
    element = tensor.type == CUDNN_DATA_FLOAT ? std::bit_cast<float>(code)
                                              : decode(formatOf(tensor), code);
  });
  return values;
}

void store(const Tensor &tensor, Values &values, const View &view) {
  values.forEach([&](float element, const Dims &at) {
    uint32_t code = tensor.type == CUDNN_DATA_FLOAT
                        ? std::bit_cast<uint32_t>(element)
                        : encode(formatOf(tensor), element);
    std::memcpy(view.data + offsetOf(tensor, at), &code, tensor.elementBytes());
    view.markInitialized(offsetOf(tensor, at), tensor.elementBytes());
  });
}

/// Tensor cores take 16 bits, so a left side in f32 is rounded like the right.
Values multiply(const Operation &op, Values a, const Values &b) {
  roundTo(op.operands[1], a);
  Values c(op.result.dims);
  int64_t depth = a.dims[3], columns = c.dims[3];
  Dims everyHead{a.dims[0], a.dims[1], depth, columns};
  a.forEach([&](float factor, const Dims &at) {
    float *sums = &c.elements[c.cover({at[0], at[1], at[2], 0}, c.dims)];
    const float *row =
        &b.elements[b.cover({at[0], at[1], at[3], 0}, everyHead)];
    for (int64_t column = 0; column < columns; ++column)
      sums[column] += factor * row[column];
  });
  return c;
}

Values evaluate(const Operation &op, const std::vector<Values *> &in) {
  if (op.name == "matmul")
    return multiply(op, *in[0], *in[1]);
  Values result(op.result.dims, op.name == "max" ? -INFINITY : 0);
  if (op.name == "max" || op.name == "sum") {
    in[0]->forEach(
        [&, isSum = op.name == "sum"](float element, const Dims &at) {
          float &fold = result.elements[result.cover(at, in[0]->dims)];
          fold = isSum ? fold + element : std::max(fold, element);
        });
  } else if (op.name == "transpose") {
    in[0]->forEach([&](float element, const Dims &at) {
      result.elements[result.cover({at[0], at[1], at[3], at[2]}, result.dims)] =
          element;
    });
  } else {
    result.forEach([&](float &element, const Dims &at) {
      float operands[3] = {};
      for (size_t i = 0; i < in.size(); ++i)
        operands[i] = in[i]->elements[in[i]->cover(at, result.dims)];
      element = op.function ? op.function(operands[0], operands[1], operands[2])
                            : float(at[op.axis]);
    });
  }
  return result;
}

} // namespace

bool Evaluation::operator()(const Execution &execution) const {
  View scratch =
      execution.use(workspace, workspaceBytes, Access::Write, "the workspace");
  std::fill_n(scratch.initialized, workspaceBytes, 0);

  std::map<int64_t, Values> known;
  for (auto [id, value] : scalars)
    known.emplace(id, Values({1, 1, 1, 1}, value));
  for (const Operation &op : graph->operations) {
    std::vector<Values *> operands;
    for (const Tensor &tensor : op.operands) {
      if (!known.contains(tensor.id))
        known.emplace(
            tensor.id,
            load(tensor,
                 execution.read(addresses.at(tensor.id), tensor.extentBytes(),
                                fmt::format("tensor {}", tensor.id))));
      operands.push_back(&known.at(tensor.id));
    }
    const Tensor &tensor = op.result;
    Values &result =
        known.emplace(tensor.id, evaluate(op, operands)).first->second;
    roundTo(tensor, result);
    if (!tensor.isVirtual)
      store(tensor, result,
            execution.use(addresses.at(tensor.id), tensor.extentBytes(),
                          Access::Write, fmt::format("tensor {}", tensor.id)));
  }
  return true;
}

} // namespace fp8::sim::cudnn
