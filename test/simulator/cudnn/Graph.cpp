//===- Graph.cpp - Reads a graph, and decides whether cuDNN runs it -------===//
//
// The patterns and limits are those of NVIDIA's cudnn-frontend 1.23 for cuDNN
// 9.19. Unlike cuDNN, this wants the operations in the frontend's order.
//
//===----------------------------------------------------------------------===//

#include "cudnn/Graph.h"

#include <algorithm>
#include <cmath>
#include <regex>

namespace fp8::sim::cudnn {
namespace {

struct Pointwise {
  cudnnPointwiseMode_t mode;
  std::string_view name;
  size_t operands;
  float (*function)(float, float, float);
};

constexpr Pointwise pointwiseModes[] = {
    {CUDNN_POINTWISE_ADD, "add", 2,
     [](float x, float b, float) { return x + b; }},
    {CUDNN_POINTWISE_SUB, "sub", 2,
     [](float x, float b, float) { return x - b; }},
    {CUDNN_POINTWISE_MUL, "mul", 2,
     [](float x, float b, float) { return x * b; }},
    {CUDNN_POINTWISE_DIV, "div", 2,
     [](float x, float b, float) { return x / b; }},
    {CUDNN_POINTWISE_EXP, "exp", 1,
     [](float x, float, float) { return std::exp(x); }},
    {CUDNN_POINTWISE_LOG, "log", 1,
     [](float x, float, float) { return std::log(x); }},
    {CUDNN_POINTWISE_IDENTITY, "identity", 1,
     [](float x, float, float) { return x; }},
    {CUDNN_POINTWISE_CMP_GE, "ge", 2,
     [](float x, float b, float) { return float(x >= b); }},
    {CUDNN_POINTWISE_CMP_GT, "gt", 2,
     [](float x, float b, float) { return float(x > b); }},
    {CUDNN_POINTWISE_BINARY_SELECT, "select", 3,
     [](float x, float b, float t) { return t != 0 ? x : b; }},
    {CUDNN_POINTWISE_GEN_INDEX, "index", 1, nullptr}};

Tensor tensorAt(const Descriptor &operation, Descriptor::Name port) {
  return Tensor(operation.follow(port, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
}

bool is16Bits(const Tensor &tensor) {
  return tensor.type == CUDNN_DATA_HALF || tensor.type == CUDNN_DATA_BFLOAT16;
}

void requireF32(const Descriptor &how, Descriptor::Name name) {
  require(how.get<cudnnDataType_t>(name) == CUDNN_DATA_FLOAT, unsupported,
          "attention computes in f32");
}

Operation readPointwise(const Descriptor &op) {
  const Descriptor &how =
      op.follow(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  auto mode = how.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
  const auto *kind = std::ranges::find(pointwiseModes, mode, &Pointwise::mode);
  require(kind != std::end(pointwiseModes), unsupported,
          "pointwise mode {} is not simulated", int(mode));
  Operation read{kind->name,
                 {},
                 tensorAt(op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC),
                 how.get<int64_t>(CUDNN_ATTR_POINTWISE_AXIS, -1),
                 kind->function};
  for (auto port : {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                    CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC})
    if (op.has(port))
      read.operands.push_back(tensorAt(op, port));
  require(read.operands.size() == kind->operands, invalid,
          "{} takes {} operands", kind->name, kind->operands);
  require(kind->function || read.axis == 2 || read.axis == 3, invalid,
          "an index is along the queries or the keys");
  for (auto alpha : {CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1,
                     CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2})
    require(op.get<float>(alpha, 1) == 1, unsupported, "an alpha is not 1");
  if (read.result.type != CUDNN_DATA_BOOLEAN)
    requireF32(how, CUDNN_ATTR_POINTWISE_MATH_PREC);
  auto broadcasts = [](int64_t from, int64_t to) {
    return from == to || from == 1;
  };
  for (const Tensor &operand : read.operands)
    require(std::ranges::equal(operand.dims, read.result.dims, broadcasts),
            invalid, "an operand of {} does not broadcast to its result",
            kind->name);
  return read;
}

Operation readReduction(const Descriptor &op) {
  const Descriptor &how = op.follow(CUDNN_ATTR_OPERATION_REDUCTION_DESC,
                                    CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  requireF32(how, CUDNN_ATTR_REDUCTION_COMP_TYPE);
  auto fold = how.get<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
  require(fold == CUDNN_REDUCE_TENSOR_ADD || fold == CUDNN_REDUCE_TENSOR_MAX,
          unsupported, "reduction {} is not simulated", int(fold));
  Tensor x = tensorAt(op, CUDNN_ATTR_OPERATION_REDUCTION_XDESC),
         y = tensorAt(op, CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
  Dims ofRows = x.dims, ofGroups = x.dims;
  ofRows[3] = 1;
  ofGroups[1] = y.dims[1];
  require(y.dims == ofRows ||
              (y.dims == ofGroups && x.dims[1] % y.dims[1] == 0),
          invalid, "a reduction is over neither rows nor groups of heads");
  return {fold == CUDNN_REDUCE_TENSOR_ADD ? "sum" : "max", {x}, y};
}

Operation readMatmul(const Descriptor &op) {
  requireF32(op.follow(CUDNN_ATTR_OPERATION_MATMUL_DESC,
                       CUDNN_BACKEND_MATMUL_DESCRIPTOR),
             CUDNN_ATTR_MATMUL_COMP_TYPE);
  Tensor a = tensorAt(op, CUDNN_ATTR_OPERATION_MATMUL_ADESC),
         b = tensorAt(op, CUDNN_ATTR_OPERATION_MATMUL_BDESC),
         c = tensorAt(op, CUDNN_ATTR_OPERATION_MATMUL_CDESC);
  require(a.dims[0] == b.dims[0] && a.dims[1] % b.dims[1] == 0 &&
              a.dims[3] == b.dims[2] &&
              c.dims == Dims{a.dims[0], a.dims[1], a.dims[2], b.dims[3]},
          invalid, "the shapes of a matmul do not fit");
  return {"matmul", {a, b}, c};
}

Operation readReshape(const Descriptor &op) {
  Tensor x = tensorAt(op, CUDNN_ATTR_OPERATION_RESHAPE_XDESC),
         y = tensorAt(op, CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
  auto swapped = [](Dims dims) {
    return Dims{dims[0], dims[1], dims[3], dims[2]};
  };
  require(y.dims == swapped(x.dims) && y.strides == swapped(x.strides),
          unsupported, "a reshape that is no transpose is not simulated");
  return {"transpose", {x}, y};
}

Operation readOperation(const Descriptor &op) {
  switch (op.type) {
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
    return readPointwise(op);
  case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
    return readReduction(op);
  case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    return readMatmul(op);
  case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
    return readReshape(op);
  default:
    refuse(invalid, "descriptor type {} is no operation", int(op.type));
  }
}

/// Whether the graph is attention's backward pass, and not its forward pass.
bool recognize(const std::string &names) {
  const std::string band =
      "(index index ge select )?(index index add gt select )?";
  if (std::regex_match(names,
                       std::regex("matmul mul (add )?" + band +
                                  "max sub exp sum log add div matmul ")))
    return false;
  require(std::regex_match(
              names,
              std::regex("mul sum mul matmul mul (add )?sub " + band +
                         "exp transpose matmul (sum )?matmul sub mul mul "
                         "transpose matmul (sum )?transpose matmul identity ")),
          unsupported, "no engine runs: {}", names);
  return true;
}

} // namespace

Tensor::Tensor(const Descriptor &descriptor)
    : id(descriptor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      alignment(descriptor.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      type(descriptor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
      isVirtual(descriptor.get<bool>(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      isByValue(descriptor.get<bool>(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
  auto read = [&](Descriptor::Name name, int64_t least) {
    auto all = descriptor.getAll<int64_t>(name);
    require(all.size() == 4 && std::ranges::min(all) >= least, invalid,
            "a tensor needs four extents above 0, and four strides");
    return Dims{all[0], all[1], all[2], all[3]};
  };
  dims = read(CUDNN_ATTR_TENSOR_DIMENSIONS, 1);
  strides = read(CUDNN_ATTR_TENSOR_STRIDES, 0);
  require(isVirtual || type == CUDNN_DATA_FLOAT || is16Bits(*this), unsupported,
          "data type {} is not simulated", int(type));
  require(!isByValue || (!isVirtual && type == CUDNN_DATA_FLOAT &&
                         dims == Dims{1, 1, 1, 1}),
          invalid, "a tensor passed by value is not one float");
  require(alignment > 0 && alignment % 16 == 0, unsupported,
          "a tensor is not aligned to 16 bytes");
}

int64_t Tensor::extentBytes() const {
  int64_t last = 0;
  for (size_t dim = 0; dim < dims.size(); ++dim)
    last += (dims[dim] - 1) * strides[dim];
  return (last + 1) * elementBytes();
}

Graph::Graph(const Descriptor &descriptor) {
  auto add = [&](const Tensor &tensor) {
    auto [known, isNew] = tensors.emplace(tensor.id, tensor);
    require(known->second == tensor, invalid, "two tensors have the id {}",
            tensor.id);
    return isNew;
  };
  for (auto *handle : descriptor.getAll<cudnnBackendDescriptor_t>(
           CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Operation &op =
        operations.emplace_back(readOperation(descriptors()[handle]));
    for (const Tensor &operand : op.operands)
      require(!add(operand) || !operand.isVirtual, invalid,
              "nothing computes tensor {}", operand.id);
    require(add(op.result), invalid, "tensor {} is written after its first use",
            op.result.id);
  }
}

void Graph::requireEngine(const Chip &chip) const {
  std::string names;
  std::vector<const Operation *> matmuls;
  for (const Operation &op : operations) {
    names += std::string(op.name) + " ";
    if (op.name == "matmul")
      matmuls.push_back(&op);
  }
  bool isBackward = recognize(names);

  const Tensor &query = matmuls[0]->operands[0], &key = matmuls[0]->operands[1];
  int64_t queries = query.dims[2], keys = key.dims[3];
  int64_t mostDepth = !isBackward || chip.capability == 90 ? 256 : 128;
  for (int64_t depth : {query.dims[3], matmuls[1]->result.dims[3]})
    require(depth % 8 == 0 && depth <= mostDepth, unsupported,
            "a head's depth of {} is no multiple of 8 up to {}", depth,
            mostDepth);
  require(is16Bits(query), unsupported, "attention takes f16 or bf16");
  require(query.strides[3] == 1 && key.strides[2] == 1, unsupported,
          "a head's depth is not contiguous");
  require(names.find(" gt ") == std::string::npos || queries <= keys,
          unsupported, "a window needs as many keys as queries");
  require(!isBackward || queries > 1 || keys > 1, unsupported,
          "the backward pass needs more than one query or key");
  require(!isBackward || keys > 1 || chip.capability != 89 ||
              names.find(" add sub ") == std::string::npos,
          unsupported, "the backward pass takes no bias for one key on sm_89");

  for (const auto &[id, tensor] : tensors) {
    if (tensor.isVirtual || tensor.isByValue)
      continue;
    const Dims &dims = tensor.dims;
    if (tensor.type == CUDNN_DATA_FLOAT)
      require(tensor.strides == Dims{dims[1] * dims[2] * dims[3],
                                     dims[2] * dims[3], dims[3], 1},
              unsupported, "statistics and sums must be row-major");
    else
      require(tensor.type == query.type, unsupported, "f16 and bf16 are mixed");
  }
}

} // namespace fp8::sim::cudnn
