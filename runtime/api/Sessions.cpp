//===- Sessions.cpp - The C API of sessions -------------------------------===//

#include "api/Handles.h"
#include "api/Options.h"
#include "api/Ranks.h"
#include "program/Access.h"

using namespace fp8;
using namespace fp8::rt;

static_assert(FP8RT_ALL_REDUCE == int(fb::CollectiveKind::AllReduce) &&
                  FP8RT_RECV == int(fb::CollectiveKind::Recv),
              "the C API numbers collectives as the schema does");

namespace {

const TensorSet &unwrap(const fp8rt_tensors *tensors) {
  static const TensorSet empty;
  return tensors ? tensors->set : empty;
}

std::span<const fp8rt_buffer> listOf(const fp8rt_buffer *first, size_t count,
                                     const char *name) {
  std::span buffers(count ? notNull(first, name) : first, count);
  for (const fp8rt_buffer &buffer : buffers)
    if (buffer.dims > 0)
      notNull(buffer.shape, "shape");
  return buffers;
}

std::span<std::byte> writableOf(void *data, size_t bytes) {
  return {static_cast<std::byte *>(data), bufferOf(data, bytes).size()};
}

} // namespace

fp8rt_status fp8rt_session_create(const fp8rt_program *program,
                                  const fp8rt_session_options *options,
                                  fp8rt_session **session) {
  return guard([&] {
    notNull(session, "session");
    *session = new fp8rt_session(notNull(program, "program")->program,
                                 optionsOf(options));
  });
}

fp8rt_status fp8rt_session_create_sibling(const fp8rt_program *program,
                                          fp8rt_session *sibling,
                                          int shareState,
                                          fp8rt_session **session) {
  return guard([&] {
    notNull(session, "session");
    *session = new fp8rt_session(notNull(program, "program")->program,
                                 *notNull(sibling, "sibling"), shareState != 0);
  });
}

void fp8rt_session_free(fp8rt_session *session) { delete session; }

fp8rt_status fp8rt_session_load(fp8rt_session *session,
                                const fp8rt_tensors *weights) {
  return guard([&] { notNull(session, "session")->load(unwrap(weights)); });
}

fp8rt_status fp8rt_session_reload(fp8rt_session *session,
                                  const fp8rt_tensors *weights) {
  return guard([&] { notNull(session, "session")->reload(unwrap(weights)); });
}

fp8rt_status fp8rt_session_reset_state(fp8rt_session *session,
                                       const fp8rt_tensors *values) {
  return guard([&] {
    notNull(session, "session")->setState(unwrap(values), /*resets=*/true);
  });
}

fp8rt_status fp8rt_session_write_state(fp8rt_session *session,
                                       const fp8rt_tensors *values) {
  return guard([&] {
    notNull(session, "session")->setState(unwrap(values), /*resets=*/false);
  });
}

fp8rt_status fp8rt_session_memory(const fp8rt_session *session,
                                  fp8rt_memory_use *use) {
  return guard(
      [&] { *notNull(use, "use") = notNull(session, "session")->memoryUse(); });
}

fp8rt_status fp8rt_session_local_shape(const fp8rt_session *session,
                                       uint32_t tensor, size_t *dims,
                                       const int64_t **shape) {
  return guard([&] {
    std::span local = notNull(session, "session")->localShape(tensor);
    *notNull(dims, "dims") = local.size();
    *notNull(shape, "shape") = local.data();
  });
}

fp8rt_status fp8rt_session_call(fp8rt_session *session, uint32_t entry,
                                const fp8rt_buffer *inputs, size_t inputCount,
                                const fp8rt_buffer *outputs, size_t outputCount,
                                void *cudaStream, size_t *copiedBytes) {
  return guard([&] {
    size_t copied =
        notNull(session, "session")
            ->call(entry, listOf(inputs, inputCount, "inputs"),
                   listOf(outputs, outputCount, "outputs"), cudaStream);
    if (copiedBytes)
      *copiedBytes = copied;
  });
}

fp8rt_status fp8rt_session_set_inputs(fp8rt_session *session, uint32_t entry,
                                      const fp8rt_tensors *inputs) {
  return guard(
      [&] { notNull(session, "session")->setInputs(entry, unwrap(inputs)); });
}

fp8rt_status fp8rt_session_run(fp8rt_session *session, uint32_t entry) {
  return guard([&] { notNull(session, "session")->run(entry); });
}

fp8rt_status fp8rt_session_read(fp8rt_session *session, uint32_t tensor,
                                void *data, size_t bytes) {
  return guard([&] {
    notNull(session, "session")
        ->read(tensor, writableOf(data, bytes), /*everywhere=*/false);
  });
}

fp8rt_status fp8rt_session_gather(fp8rt_session *session, uint32_t tensor,
                                  void *data, size_t bytes) {
  return guard([&] {
    notNull(session, "session")
        ->read(tensor, writableOf(data, bytes), /*everywhere=*/true);
  });
}

fp8rt_status fp8rt_session_read_local(fp8rt_session *session, uint32_t tensor,
                                      const fp8rt_buffer *into) {
  return guard([&] {
    notNull(session, "session")
        ->readLocal(tensor, listOf(into, 1, "into").front());
  });
}

fp8rt_status fp8rt_session_maximum(fp8rt_session *session, int64_t *value) {
  return guard([&] {
    *value =
        notNull(session, "session")->family().maximum(*notNull(value, "value"));
  });
}

void fp8rt_session_abort(fp8rt_session *session, const char *reason) {
  // Peers take an empty reason for an orderly end.
  if (session)
    session->family().abort(reason && *reason ? reason
                                              : "its host gave no reason");
}

int fp8rt_session_has_ended(const fp8rt_session *session) {
  return session && session->family().hasEnded();
}

const char *fp8rt_collective_name(fp8rt_collective collective) {
  return nameOf(fb::CollectiveKind(collective));
}

fp8rt_status fp8rt_session_traffic(const fp8rt_session *session, uint32_t rank,
                                   uint32_t entry, fp8rt_collective collective,
                                   fp8rt_traffic *traffic) {
  return guard([&] {
    const Executor &executor = notNull(session, "session")->executorOf(rank);
    const Traffic &counted = entry == FP8RT_LOAD ? executor.trafficOfLoad()
                                                 : executor.trafficOf(entry);
    if (size_t(collective) >= counted.size())
      throw Error("there is no collective {}", int(collective));
    *notNull(traffic, "traffic") = {counted[collective].calls,
                                    counted[collective].bytes};
  });
}
