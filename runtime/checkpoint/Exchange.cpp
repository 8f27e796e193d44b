//===- Exchange.cpp - Brings each rank the boxes that it wants ------------===//

#include "checkpoint/Exchange.h"

#include "checkpoint/Archive.h"
#include "checkpoint/Balance.h"
#include "checkpoint/Checksums.h"
#include "checkpoint/Workers.h"
#include "support/Interrupt.h"

#include <algorithm>

namespace fp8::rt::checkpoint {

void Exchange::want(const std::string &tensor, const Box &box, Sink sink) {
  if (box.size() > 0)
    sinks[{tensor, box}].push_back(std::move(sink));
}

std::string Exchange::describe() const {
  std::vector<Want> wants;
  wants.reserve(sinks.size());
  for (const auto &[want, all] : sinks)
    wants.push_back(want);
  return encode(wants);
}

fb::DType Exchange::typeOf(const Want &want) const {
  return reader.checkpoint.manifest.tensors.at(want.tensor).dtype;
}

void Exchange::plan(std::span<const std::string> wants, unsigned rank) {
  std::map<Want, std::vector<unsigned>> ranksOf;
  for (unsigned other = 0; other < wants.size(); ++other)
    if (how != FP8RT_EXCHANGE_NONE || other == rank)
      for (Want &want : decode<std::vector<Want>>(wants[other]))
        ranksOf[std::move(want)].push_back(other);
  std::vector<Chore> chores;
  std::vector<const Want *> ours;
  for (const auto &[want, ranks] : ranksOf) {
    chores.push_back({want.box, sizeOf(typeOf(want)), ranks});
    auto found = sinks.find(want);
    ours.push_back(found == sinks.end() ? nullptr : &found->first);
  }

  // Broadcasts take turns; otherwise each sender counts rounds for itself.
  std::vector<size_t> counters(wants.size());
  for (const auto &[index, box, sender] : balance(chores, wants.size())) {
    const Chore &chore = chores[index];
    const Want *want = ours[index];
    if (sender == rank)
      reader.expect(want->tensor, box);
    size_t &counter = counters[how == FP8RT_EXCHANGE_BROADCAST ? 0 : sender];
    for (Box &slab : box.slabs(slabBytes / chore.elementBytes)) {
      bool isShared = chore.ranks.size() > 1;
      counter += isShared;
      if (want)
        (isShared ? rounds[counter] : alone)
            .push_back(
                {want, std::move(slab), sender,
                 sender == rank ? chore.ranks : std::vector<unsigned>()});
    }
  }
}

/// The slab's own place, if it can go straight there.
Array Exchange::findRoom(const Delivery &delivery) const {
  const Sink &sink = sinks.at(*delivery.want).front();
  return !sink.convert && sink.array.find(delivery.box)
             ? sink.array.extract(delivery.box)
             : Array::allocate(typeOf(*delivery.want), delivery.box);
}

Array Exchange::read(const Delivery &delivery) const {
  Array slab = findRoom(delivery);
  reader.read(delivery.want->tensor, slab.frame, slab.data, slab.frame);
  return slab;
}

void Exchange::store(const Delivery &delivery, const Array &slab) const {
  for (const Sink &sink : sinks.at(*delivery.want))
    if (sink.convert)
      sink.convert(slab);
    else if (sink.array.find(slab.frame) != slab.data)
      sink.array.write(slab);
}

void Exchange::runAlone() const {
  std::vector<Task> tasks;
  for (const Delivery &delivery : alone) {
    Task task{delivery.box.size() * sizeOf(typeOf(*delivery.want)),
              [this, &delivery] { store(delivery, read(delivery)); }};
    // One thread at a time may use a GPU.
    if (std::ranges::any_of(sinks.at(*delivery.want), [](const Sink &sink) {
          return bool(sink.array.gpu);
        }))
      runTasks({&task, 1});
    else
      tasks.push_back(std::move(task));
  }
  runTasks(tasks);
}

uint64_t Exchange::run(Communicator &links) const {
  uint64_t received = 0;
  for (const auto &[number, deliveries] : rounds) {
    checkInterrupt();
    std::vector<Messages> messages(links.size());
    std::vector<Array> slabs;
    for (const Delivery &delivery : deliveries) {
      bool sends = delivery.sender == links.rank();
      const Array &slab =
          slabs.emplace_back(sends ? read(delivery) : findRoom(delivery));
      for (unsigned peer : delivery.ranks)
        if (peer != links.rank())
          messages[peer].out = slab.bytes();
      if (!sends) {
        messages[delivery.sender].in = slab.bytes();
        received += slab.bytes().size();
      }
    }
    links.allToAllUneven(messages, fb::Stream::Compute);
    for (size_t index = 0; index < slabs.size(); ++index)
      store(deliveries[index], slabs[index]);
  }
  runAlone();
  return received;
}

} // namespace fp8::rt::checkpoint
