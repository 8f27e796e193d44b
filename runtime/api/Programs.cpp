//===- Programs.cpp - The C API of programs -------------------------------===//

#include "api/Handles.h"
#include "program/Access.h"
#include "program/Listing.h"
#include "support/DType.h"

using namespace fp8;
using namespace fp8::rt;

static_assert(FP8RT_INPUT == int(fb::Role::Input) &&
                  FP8RT_CONSTANT == int(fb::Role::Constant),
              "the C API numbers roles as the schema does");

static const Program &unwrap(const fp8rt_program *program) {
  return *notNull(program, "program")->program;
}

const char *fp8rt_role_name(fp8rt_role role) { return nameOf(fb::Role(role)); }

fp8rt_status fp8rt_program_open(const char *path, fp8rt_program **program) {
  return guard([&] {
    notNull(program, "program");
    *program = new fp8rt_program{Program::open(notNull(path, "path"))};
  });
}

fp8rt_status fp8rt_program_from_memory(const void *data, size_t bytes,
                                       fp8rt_program **program) {
  return guard([&] {
    notNull(program, "program");
    *program = new fp8rt_program{
        std::make_shared<Program>(bufferOf(data, bytes), "the given bytes")};
  });
}

void fp8rt_program_free(fp8rt_program *program) { delete program; }

fp8rt_status fp8rt_program_describe(const fp8rt_program *program,
                                    fp8rt_program_info *info) {
  return guard([&] {
    const Program &opened = unwrap(program);
    const fb::Program &root = opened.root();
    *notNull(info, "info") = {root.target()->c_str(), opened.checksum(),
                              opened.mesh().size(),   root.mesh()->size(),
                              root.tensors()->size(), root.entries()->size()};
  });
}

fp8rt_status fp8rt_program_axis(const fp8rt_program *program, uint32_t axis,
                                fp8rt_axis_info *info) {
  return guard([&] {
    const fb::Axis &found = at(unwrap(program).root().mesh(), axis, "axis");
    *notNull(info, "info") = {found.name()->c_str(), found.size()};
  });
}

fp8rt_status fp8rt_program_entry(const fp8rt_program *program, uint32_t entry,
                                 fp8rt_entry_info *info) {
  return guard([&] {
    const fb::Entry &found = unwrap(program).entry(entry);
    *notNull(info, "info") = {found.name()->c_str(), found.inputs()->size(),
                              found.outputs()->size(), found.inputs()->data(),
                              found.outputs()->data()};
  });
}

fp8rt_status fp8rt_program_tensor(const fp8rt_program *program, uint32_t tensor,
                                  fp8rt_tensor_info *info, fp8rt_role *role) {
  return guard([&] {
    const fb::Tensor &found = unwrap(program).tensor(tensor);
    std::span<const int64_t> shape = spanOf(found.shape());
    *notNull(info, "info") = {found.name()->c_str(), fp8rt_dtype(found.dtype()),
                              shape.size(), shape.data(),
                              bytesOf(found.dtype(), shape)};
    *notNull(role, "role") = fp8rt_role(found.role());
  });
}

fp8rt_status fp8rt_program_is_trained(const fp8rt_program *program,
                                      uint32_t tensor, int *trained) {
  return guard([&] {
    *notNull(trained, "trained") = unwrap(program).tensor(tensor).trained();
  });
}

fp8rt_status fp8rt_program_optimizer(const fp8rt_program *program,
                                     const char **name) {
  return guard([&] {
    const auto *optimizer = unwrap(program).root().optimizer();
    *notNull(name, "name") = optimizer ? optimizer->c_str() : nullptr;
  });
}

fp8rt_status fp8rt_program_alias(const fp8rt_program *program, uint32_t tensor,
                                 uint32_t index, const char **alias) {
  return guard([&] {
    const auto *aliases = unwrap(program).tensor(tensor).aliases();
    *notNull(alias, "alias") = aliases && index < aliases->size()
                                   ? aliases->Get(index)->c_str()
                                   : nullptr;
  });
}

fp8rt_status fp8rt_program_listing(const fp8rt_program *program,
                                   const char **text) {
  return guard([&] {
    const fb::Program &root = unwrap(program).root();
    std::call_once(program->listed,
                   [&] { program->listing = listSteps(root); });
    *notNull(text, "text") = program->listing.c_str();
  });
}
