//===- Tensors.cpp - The C API of tensor sets -----------------------------===//

#include "api/Handles.h"
#include "checkpoint/Wholes.h"
#include "program/ModelFolder.h"
#include "program/Safetensors.h"
#include "support/DType.h"

using namespace fp8;
using namespace fp8::rt;

static_assert(FP8RT_F32 == int(fb::DType::F32) &&
                  FP8RT_E4M3 == int(fb::DType::E4M3) &&
                  FP8RT_I64 == int(fb::DType::I64),
              "the C API numbers types as the schema does");

static TensorSet openTensors(const char *path) {
  if (checkpoint::isCheckpoint(path))
    return tensorsOf(checkpoint::Checkpoint::open(path));
  std::error_code absent;
  return std::filesystem::is_directory(path, absent) ? readModelFolder(path)
                                                     : readSafetensors(path);
}

static Bytes dataOf(const fp8rt_tensors &tensors, const std::string &name,
                    const GivenTensor &tensor) {
  if (!tensor.reader)
    return tensor.data;
  std::lock_guard lock(tensors.mutex);
  if (!tensors.assembled.contains(name)) {
    std::vector<std::byte> data(bytesOf(tensor.dtype, tensor.shape));
    Box whole = Box::whole(tensor.shape);
    tensor.reader(whole, data.data(), whole);
    tensors.assembled[name] = std::move(data);
  }
  return tensors.assembled[name];
}

const char *fp8rt_dtype_name(fp8rt_dtype dtype) {
  return nameOf(fb::DType(dtype));
}

fp8rt_status fp8rt_tensors_create(fp8rt_tensors **tensors) {
  return guard([&] {
    notNull(tensors, "tensors");
    *tensors = new fp8rt_tensors{TensorSet()};
  });
}

fp8rt_status fp8rt_tensors_open(const char *path, fp8rt_tensors **tensors) {
  return guard([&] {
    notNull(tensors, "tensors");
    *tensors = new fp8rt_tensors{openTensors(notNull(path, "path"))};
  });
}

fp8rt_status fp8rt_tensors_add(fp8rt_tensors *tensors,
                               const fp8rt_tensor_info *info,
                               const void *data) {
  return guard([&] {
    if (notNull(info, "info")->dims > 0)
      notNull(info->shape, "shape");
    notNull(tensors, "tensors")
        ->set.add(notNull(info->name, "name"),
                  {fb::DType(info->dtype),
                   {info->shape, info->shape + info->dims},
                   bufferOf(data, info->bytes)});
  });
}

fp8rt_status fp8rt_tensors_put(fp8rt_tensors *tensors, const char *name,
                               const fp8rt_buffer *buffer,
                               const fp8rt_loan *loan) {
  return guard([&] {
    GivenTensor tensor;
    if (loan)
      tensor.loan = std::shared_ptr<const fp8rt_loan>(
          new fp8rt_loan{notNull(loan->release, "loan.release"), loan->context},
          [](const fp8rt_loan *kept) {
            kept->release(kept->context);
            delete kept;
          });
    if (notNull(buffer, "buffer")->dims > 0)
      notNull(buffer->shape, "shape");
    tensor.dtype = fb::DType(buffer->dtype);
    tensor.shape.assign(buffer->shape, buffer->shape + buffer->dims);
    tensor.data = bufferOf(buffer->data, bytesOf(tensor.dtype, tensor.shape));
    if (buffer->memory == FP8RT_CUDA)
      tensor.gpu = buffer->gpu;
    notNull(tensors, "tensors")
        ->set.put(notNull(name, "name"), std::move(tensor));
  });
}

int fp8rt_tensors_contain(const fp8rt_tensors *tensors, const char *name) {
  return tensors && name && tensors->set.contains(name);
}

fp8rt_status fp8rt_tensors_get(const fp8rt_tensors *tensors, const char *name,
                               fp8rt_tensor_info *info, const void **data) {
  return guard([&] {
    const TensorSet &set = notNull(tensors, "tensors")->set;
    if (!set.find(notNull(name, "name")))
      throw Error("there is no tensor '{}'", name);
    const auto &[key, tensor] = *set.all().find(name);
    Bytes bytes = dataOf(*tensors, key, tensor);
    *notNull(info, "info") = {key.c_str(), fp8rt_dtype(tensor.dtype),
                              tensor.shape.size(), tensor.shape.data(),
                              bytes.size()};
    *notNull(data, "data") = bytes.data();
  });
}

fp8rt_status fp8rt_tensors_save(const fp8rt_tensors *tensors,
                                const char *path) {
  return guard([&] {
    writeSafetensors(notNull(path, "path"), notNull(tensors, "tensors")->set);
  });
}

void fp8rt_tensors_free(fp8rt_tensors *tensors) { delete tensors; }
