//===- Wholes.cpp - A checkpoint as whole tensors -------------------------===//

#include "checkpoint/Wholes.h"

#include "checkpoint/Checksums.h"
#include "checkpoint/Folder.h"
#include "checkpoint/Reader.h"
#include "checkpoint/Request.h"
#include "support/Context.h"

#include <algorithm>

namespace fp8::rt::checkpoint {

void verify(const Checkpoint &checkpoint, std::span<const std::string> names) {
  within(checkpoint.subject(), [&] {
    Reader reader(checkpoint);
    const auto &tensors = checkpoint.manifest.tensors;
    auto expect = [&](const std::string &name) {
      reader.expect(name, Box::whole(tensors.at(name).shape));
    };
    for (const std::string &name : names) {
      expect(name);
      if (const auto &quantization = tensors.at(name).quantization)
        std::ranges::for_each(quantization->factorsOf(name), expect);
    }
    reader.check();
  });
}

static void checkNotWithin(const Checkpoint &checkpoint,
                           const std::filesystem::path &path) {
  std::filesystem::path target = resolve(path);
  std::string name = target.filename();
  // PyTorch reads every safetensors file there as a shard, and this one would
  // be stale after the next save.
  if ((name == manifestName || name.ends_with(".safetensors")) &&
      target.parent_path() == checkpoint.folder)
    throw Error("it would pass for a part of the checkpoint; choose another "
                "folder");
}

void merge(const Checkpoint &checkpoint, const std::filesystem::path &path) {
  within(fmt::format("cannot write '{}'", path.string()),
         [&] { checkNotWithin(checkpoint, path); });
  std::vector<SafetensorsEntry> entries;
  Metadata metadata{{"format", "pt"}};
  for (const auto &[name, tensor] : checkpoint.manifest.tensors) {
    entries.push_back({name, tensor.dtype, tensor.shape});
    if (tensor.quantization)
      metadata["fp8c.quantization:" + name] =
          printQuantization(*tensor.quantization);
  }
  std::string header = layOutSafetensors(entries, metadata);

  writeAtomically(path, [&](const Descriptor &file) {
    file.write(asBytes(header));
    for (const auto &[name, dtype, shape] : entries)
      for (const Box &box :
           Box::whole(shape).slabs(slabBytes / sizeOf(dtype))) {
        Array slab = Array::allocate(dtype, box);
        within(checkpoint.subject(),
               [&] { checkAndRead(checkpoint, name, box, slab.data, box); });
        file.write(slab.bytes());
      }
    sync(file);
  });
}

/// Under the names that programs have for the parts of a quantized weight.
static void addParts(TensorSet &tensors,
                     const std::shared_ptr<const Checkpoint> &checkpoint,
                     const std::string &name,
                     const Quantization &quantization) {
  // A program's blocks are all of one size.
  if (std::ranges::any_of(quantization.grid.dims, [](const Division &each) {
        return !each.starts.empty();
      }))
    return;
  auto add = [&](const std::string &part, const std::string &stored) {
    const Tensor &saved = checkpoint->manifest.tensors.at(stored);
    BoxReader reader = [=](const Box &box, std::byte *to, const Box &frame) {
      within(checkpoint->subject(),
             [&] { checkAndRead(*checkpoint, stored, box, to, frame); });
    };
    // Programs know bytes only as i8.
    fb::DType dtype =
        saved.dtype == fb::DType::U8 ? fb::DType::I8 : saved.dtype;
    tensors.add(part, {.dtype = dtype, .shape = saved.shape, .reader = reader});
  };
  if (std::string codes = name + ".qdata";
      !checkpoint->manifest.tensors.contains(codes))
    add(codes, name);
  for (const std::string &factor : quantization.factorsOf(name))
    add(factor, factor);
}

TensorSet tensorsOf(const std::shared_ptr<const Checkpoint> &checkpoint) {
  TensorSet tensors(fmt::format("the checkpoint '{}'", checkpoint->path));
  for (const std::string &name : checkpoint->manifest.names()) {
    const Tensor &saved = checkpoint->manifest.tensors.at(name);
    fb::DType dtype = saved.quantization ? fb::DType::F32 : saved.dtype;
    Shape shape = saved.shapeInValues();
    BoxReader reader = [=](const Box &box, std::byte *to, const Box &frame) {
      read(*checkpoint, [&] {
        return std::vector{Shard{name, shape, box, {dtype, frame, to}}};
      });
    };
    tensors.add(name, {.dtype = dtype, .shape = shape, .reader = reader});
    if (saved.quantization)
      addParts(tensors, checkpoint, name, *saved.quantization);
  }
  return tensors;
}

} // namespace fp8::rt::checkpoint
