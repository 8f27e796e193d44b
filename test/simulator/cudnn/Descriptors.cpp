//===- Descriptors.cpp - The objects of cuDNN's graph API -----------------===//

#include "cudnn/Descriptors.h"

#include <algorithm>

namespace fp8::sim::cudnn {
namespace {

enum Arity { One, Optional, Many };

struct Rule {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  Arity arity = One;
};

constexpr auto reference = CUDNN_TYPE_BACKEND_DESCRIPTOR;

const std::vector<Rule> &rulesOf(cudnnBackendDescriptorType_t type) {
  static const auto &rules =
      *new std::map<cudnnBackendDescriptorType_t, std::vector<Rule>>{
          {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
           {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
            {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, Many},
            {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, Many},
            {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, Optional},
            {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, Optional}}},
          {CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
           {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE},
            {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE},
            {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, Optional}}},
          {CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
           {{CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE},
            {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE}}},
          {CUDNN_BACKEND_MATMUL_DESCRIPTOR,
           {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE}}},
          {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
           {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, reference},
            {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, reference},
            {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, reference, Optional},
            {CUDNN_ATTR_OPERATION_POINTWISE_TDESC, reference, Optional},
            {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, reference},
            {CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, Optional},
            {CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT,
             Optional}}},
          {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
           {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, reference},
            {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, reference},
            {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, reference}}},
          {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
           {{CUDNN_ATTR_OPERATION_MATMUL_DESC, reference},
            {CUDNN_ATTR_OPERATION_MATMUL_ADESC, reference},
            {CUDNN_ATTR_OPERATION_MATMUL_BDESC, reference},
            {CUDNN_ATTR_OPERATION_MATMUL_CDESC, reference}}},
          {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
           {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, reference},
            {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, reference}}},
          {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
           {{CUDNN_ATTR_OPERATIONGRAPH_OPS, reference, Many},
            {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE}}},
          {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
           {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, reference},
            {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE}}},
          {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}},
          {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
           {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
            {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, reference}}},
          {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
           {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, Many},
            {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, Many},
            {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}}}};
  require(rules.contains(type), unsupported,
          "descriptor type {} is not simulated", int(type));
  return rules.at(type);
}

size_t bytesOf(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
    return sizeof(bool);
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_HANDLE:
  case reference:
    return sizeof(int64_t);
  default:
    return sizeof(int32_t);
  }
}

} // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : type(type) {
  rulesOf(type);
}

void Descriptor::set(Name name, cudnnBackendAttributeType_t elementType,
                     int64_t count, const void *elements) {
  require(!isFinal, CUDNN_STATUS_NOT_INITIALIZED,
          "the descriptor is finalized already");
  auto rule = std::ranges::find(rulesOf(type), name, &Rule::name);
  require(rule != rulesOf(type).end(), unsupported,
          "attribute {} of descriptor type {} is not simulated", int(name),
          int(type));
  require(rule->type == elementType, invalid,
          "attribute {} has type {}, not {}", int(name), int(rule->type),
          int(elementType));
  require(elements && (count == 1 || (count > 1 && rule->arity == Many)),
          invalid, "attribute {} cannot have {} elements", int(name),
          elements ? count : 0);
  const auto *bytes = static_cast<const char *>(elements);
  attributes[name].assign(bytes, bytes + count * bytesOf(elementType));
  if (elementType == reference)
    for (auto *other : getAll<cudnnBackendDescriptor_t>(name))
      finalized(other, descriptors()[other].type);
}

void Descriptor::requireComplete() const {
  for (const Rule &rule : rulesOf(type))
    require(rule.arity == Optional || has(rule.name), invalid,
            "attribute {} is not set", int(rule.name));
}

const Descriptor &
Descriptor::follow(Name name, cudnnBackendDescriptorType_t wanted) const {
  return finalized(get<cudnnBackendDescriptor_t>(name), wanted);
}

Handles<cudnnBackendDescriptor_t, Descriptor, invalid> &descriptors() {
  static auto &all =
      *new Handles<cudnnBackendDescriptor_t, Descriptor, invalid>("descriptor");
  return all;
}

const Descriptor &finalized(cudnnBackendDescriptor_t handle,
                            cudnnBackendDescriptorType_t wanted) {
  const Descriptor &descriptor = descriptors()[handle];
  require(descriptor.type == wanted, invalid,
          "a descriptor has type {}, not {}", int(descriptor.type),
          int(wanted));
  require(descriptor.isFinal, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
          "a descriptor of type {} is not finalized", int(wanted));
  return descriptor;
}

} // namespace fp8::sim::cudnn
