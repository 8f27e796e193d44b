//===- Checkpoints.cpp - The C API of checkpoints -------------------------===//

#include "api/Handles.h"
#include "api/Ranks.h"
#include "checkpoint/Folder.h"
#include "checkpoint/Wholes.h"
#include "support/Context.h"

using namespace fp8;
using namespace fp8::rt;
using checkpoint::Outcome;
using checkpoint::Shard;

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct fp8rt_saving {
  /// One for each rank that made the call.
  std::vector<checkpoint::Saving> ranks;
};

struct fp8rt_checkpoint {
  /// What a fp8rt_saved_tensor points to.
  struct Entry {
    std::string name;
    Shape shape, block;
  };

  std::shared_ptr<const checkpoint::Checkpoint> opened;
  std::vector<Entry> entries;
};
// NOLINTEND(readability-identifier-naming)

namespace {

/// The arguments of a save or load. Bad ones throw only where the other ranks
/// hear of it.
class Call {
public:
  Call(const char *path, const fp8rt_shard *shards, size_t count,
       const fp8rt_checkpoint_options *given,
       fp8rt_saving **background = nullptr)
      : shards(shards), count(count), background(background) {
    try {
      takeOptions(path, given);
    } catch (const Error &error) {
      request.refusal = error.what();
    }
  }

  std::vector<Shard> operator()() const {
    checkpoint::Gpus gpus;
    std::vector<Shard> all;
    for (const fp8rt_shard &shard :
         std::span(count ? notNull(shards, "shards") : shards, count))
      all.push_back(shardOf(shard, gpus));
    return all;
  }

  void report(std::span<const Outcome> outcomes) const {
    for (size_t rank = 0; options.traffic && rank < outcomes.size(); ++rank)
      options.traffic[rank] = outcomes[rank].traffic;
    if (!background)
      return;
    auto saving = std::make_unique<fp8rt_saving>();
    for (const Outcome &outcome : outcomes)
      saving->ranks.push_back(outcome.rest);
    *background = saving.release();
  }

  /// Runs `job` on the links of `group`, which may be null, and reports.
  void runOn(Group *group,
             const std::function<Outcome(Communicator &)> &job) const {
    if (!group)
      return report({{job(*checkpoint::linkAlone())}});
    std::optional<std::string> refusal;
    group->useLinks([&](Communicator &links) {
      try {
        report({{job(links)}});
      } catch (const checkpoint::Refusal &error) {
        refusal = error.what();
      }
    });
    if (refusal)
      throw Error("{}", *refusal);
  }

  fp8rt_checkpoint_options options{};
  checkpoint::Request request;

private:
  void takeOptions(const char *path, const fp8rt_checkpoint_options *given) {
    request.path = path ? path : "";
    if (given && given->struct_size != sizeof options)
      throw Error("the options' struct_size is {}, and this runtime's is {}",
                  given->struct_size, sizeof options);
    if (given)
      options = *given;
    if (options.refusal)
      throw Error("{}", options.refusal);
    request.isSerial = options.serial != 0;
    request.isInBackground = background != nullptr;
    request.metadata = options.metadata ? options.metadata : "";
    request.exchange = options.exchange;
    request.allowsMissing = options.allow_missing != 0;
    if (options.only) {
      request.only.emplace();
      for (const char *name : std::span(options.only, options.only_count))
        request.only->emplace(notNull(name, "only"));
    }
    if (options.checkpoint)
      request.opened = options.checkpoint->opened.get();
    request.path =
        request.opened && !path ? request.opened->path : notNull(path, "path");
  }

  const fp8rt_shard *shards;
  size_t count;
  fp8rt_saving **background;
};

const checkpoint::Checkpoint &unwrap(const fp8rt_checkpoint *handle) {
  return *notNull(handle, "checkpoint")->opened;
}

const fp8rt_checkpoint::Entry &entryOf(const fp8rt_checkpoint *handle,
                                       uint32_t index) {
  if (size_t count = notNull(handle, "checkpoint")->entries.size();
      index >= count)
    throw Error("there is no tensor {}; the count is {}", index, count);
  return handle->entries[index];
}

} // namespace

fp8rt_status fp8rt_checkpoint_check_destination(const char *path) {
  return guard([&] {
    within(
        fmt::format("cannot save the checkpoint '{}'", notNull(path, "path")),
        [&] { checkpoint::checkDestination(resolve(path)); });
  });
}

fp8rt_status fp8rt_checkpoint_save(const char *path, fp8rt_group *group,
                                   const fp8rt_shard *shards, size_t count,
                                   const fp8rt_checkpoint_options *options,
                                   fp8rt_saving **background) {
  return guard([&] {
    Call call(path, shards, count, options, background);
    call.runOn(group, [&](Communicator &links) {
      return checkpoint::save(links, call.request, call);
    });
  });
}

fp8rt_status fp8rt_checkpoint_load(const char *path, fp8rt_group *group,
                                   const fp8rt_shard *shards, size_t count,
                                   const fp8rt_checkpoint_options *options) {
  return guard([&] {
    Call call(path, shards, count, options);
    call.runOn(group, [&](Communicator &links) {
      return checkpoint::load(
          links, call.request,
          [&](const checkpoint::Checkpoint &) { return call(); });
    });
  });
}

fp8rt_status fp8rt_session_save(fp8rt_session *session, const char *path,
                                const fp8rt_shard *extras, size_t count,
                                const fp8rt_checkpoint_options *options,
                                fp8rt_saving **background) {
  return guard([&] {
    Call call(path, extras, count, options, background);
    const fp8rt_tensors *weights = call.options.weights;
    call.report(
        notNull(session, "session")
            ->save(call.request, call, weights ? &weights->set : nullptr));
  });
}

fp8rt_status fp8rt_session_restore(fp8rt_session *session, const char *path,
                                   const fp8rt_shard *extras, size_t count,
                                   const fp8rt_checkpoint_options *options) {
  return guard([&] {
    Call call(path, extras, count, options);
    call.report(notNull(session, "session")->restore(call.request, call));
  });
}

int fp8rt_saving_is_done(const fp8rt_saving *saving) {
  return !saving || std::ranges::all_of(saving->ranks, [](const auto &rank) {
    return rank.wait_for(Timeout(0)) == std::future_status::ready;
  });
}

fp8rt_status fp8rt_saving_wait(const fp8rt_saving *saving) {
  return guard([&] {
    for (const checkpoint::Saving &rank : notNull(saving, "saving")->ranks)
      rank.wait();
    for (const checkpoint::Saving &rank : saving->ranks)
      rank.get();
  });
}

void fp8rt_saving_free(fp8rt_saving *saving) {
  if (saving)
    fp8rt_status_free(fp8rt_saving_wait(saving));
  delete saving;
}

fp8rt_status fp8rt_checkpoint_exists(const char *path, int *exists) {
  return guard([&] {
    *notNull(exists, "exists") =
        checkpoint::isCheckpoint(notNull(path, "path"));
  });
}

fp8rt_status fp8rt_checkpoint_open(const char *path,
                                   fp8rt_checkpoint **handle) {
  return guard([&] {
    notNull(handle, "checkpoint");
    auto result = std::make_unique<fp8rt_checkpoint>();
    result->opened = checkpoint::Checkpoint::open(notNull(path, "path"));
    const checkpoint::Manifest &manifest = result->opened->manifest;
    for (const std::string &name : manifest.names()) {
      const checkpoint::Tensor &tensor = manifest.tensors.at(name);
      Shape block;
      if (tensor.quantization)
        for (const checkpoint::Division &division :
             tensor.quantization->grid.dims)
          block.push_back(division.block);
      // Not even a scalar's is null.
      block.reserve(1);
      result->entries.push_back(
          {name, tensor.shapeInValues(), std::move(block)});
    }
    *handle = result.release();
  });
}

void fp8rt_checkpoint_free(fp8rt_checkpoint *handle) { delete handle; }

fp8rt_status fp8rt_checkpoint_describe(const fp8rt_checkpoint *handle,
                                       fp8rt_checkpoint_info *info) {
  return guard([&] {
    const checkpoint::Manifest &manifest = unwrap(handle).manifest;
    *notNull(info, "info") = {.version = manifest.version,
                              .files = uint32_t(manifest.files.size()),
                              .tensors = uint32_t(handle->entries.size()),
                              .metadata = manifest.metadata.c_str()};
    for (const auto &[name, tensor] : manifest.tensors)
      info->bytes += bytesOf(tensor.dtype, tensor.shape);
  });
}

fp8rt_status fp8rt_checkpoint_tensor(const fp8rt_checkpoint *handle,
                                     uint32_t index, fp8rt_saved_tensor *info) {
  return guard([&] {
    const auto &tensors = unwrap(handle).manifest.tensors;
    const auto &[name, shape, block] = entryOf(handle, index);
    const checkpoint::Tensor &tensor = tensors.at(name);
    *notNull(info, "info") = {.info = {name.c_str(), fp8rt_dtype(tensor.dtype),
                                       shape.size(), shape.data(),
                                       bytesOf(tensor.dtype, tensor.shape)},
                              .pieces = uint32_t(tensor.pieces.size()),
                              .attributes = tensor.attributes.c_str()};
    if (!tensor.quantization)
      return;
    std::vector<std::string> factors = tensor.quantization->factorsOf(name);
    info->block = block.data();
    info->scale_dtype = fp8rt_dtype(tensors.at(factors[0]).dtype);
    info->has_zero_points = factors.size() > 1;
    if (info->has_zero_points)
      info->zero_point_dtype = fp8rt_dtype(tensors.at(factors[1]).dtype);
    info->packing = tensor.quantization->packing.kind;
    info->packed_dim = tensor.quantization->packing.dim;
  });
}

fp8rt_status fp8rt_checkpoint_read(const fp8rt_checkpoint *handle,
                                   const fp8rt_shard *shards, size_t count) {
  return guard([&] {
    checkpoint::read(unwrap(handle), Call("", shards, count, nullptr));
  });
}

fp8rt_status fp8rt_checkpoint_verify(const fp8rt_checkpoint *handle) {
  return guard(
      [&] { verify(unwrap(handle), unwrap(handle).manifest.names()); });
}

fp8rt_status fp8rt_checkpoint_verify_tensor(const fp8rt_checkpoint *handle,
                                            uint32_t index) {
  return guard(
      [&] { verify(unwrap(handle), {&entryOf(handle, index).name, 1}); });
}

fp8rt_status fp8rt_checkpoint_merge(const fp8rt_checkpoint *handle,
                                    const char *path) {
  return guard(
      [&] { checkpoint::merge(unwrap(handle), notNull(path, "path")); });
}
