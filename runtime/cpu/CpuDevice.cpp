//===- CpuDevice.cpp - The CPU as a device --------------------------------===//

#include "cpu/CpuDevice.h"

#include "cpu/Pages.h"
#include "cpu/attention/Attention.h"
#include "support/Checked.h"
#include "support/Context.h"

#include <omp.h>

#include <algorithm>
#include <cstring>

namespace fp8::rt {
namespace {

/// Steps finish in the order that they are issued, so there is no waiting.
class CpuEvent final : public Event {
  void record(fb::Stream) override {}
  void await(fb::Stream) override {}
};

class CpuDevice final : public Device {
public:
  CpuDevice(const fb::Program &program,
            std::shared_ptr<const KernelLibrary> code, unsigned threads)
      : library(std::move(code)), gemm(createGemm(library->isa(), threads)),
        attention(library->isa(), threads), threads(threads) {
    for (const fb::Kernel *kernel : *program.kernels()) {
      uint64_t worthwhile =
          kernel->tasks() / std::max<uint64_t>(kernel->grain(), 1);
      Launcher launcher{library->kernel(launchers.size()),
                        int64_t(kernel->tasks()),
                        int64_t(std::clamp<uint64_t>(worthwhile, 1, threads)),
                        std::vector<void *>(kernel->arg_bytes()->size())};
      if (size_t bytes = kernel->scratch_bytes()) {
        launcher.scratch = allocate(bytes);
        launcher.args.push_back(std::memset(launcher.scratch.get(), 0, bytes));
      }
      launchers.push_back(std::move(launcher));
    }
  }

  Buffer allocate(size_t bytes) override {
    constexpr size_t largestFromHeap = 64 << 10;
    constexpr std::align_val_t alignment{256};
    if (bytes > largestFromHeap)
      return pages.allocate(bytes);
    return {static_cast<std::byte *>(::operator new(bytes, alignment)),
            [](std::byte *memory) { ::operator delete(memory, alignment); }};
  }

  std::unique_ptr<MatmulPlan> plan(const fb::Matmul &matmul) override {
    return gemm->plan(matmul);
  }

  std::unique_ptr<AttentionPlan> plan(const fb::Attention &step) override {
    return attention.plan(step);
  }

  std::unique_ptr<AttentionPlan>
  plan(const fb::AttentionGradient &step) override {
    return attention.planGradient(*step.attention());
  }

  std::unique_ptr<Event> createEvent() override {
    return std::make_unique<CpuEvent>();
  }

  void upload(void *to, const void *from, size_t bytes) override {
    copy(to, from, bytes);
  }

  void download(void *to, const void *from, size_t bytes) override {
    copy(to, from, bytes);
  }

  /// An output is often new memory, and faults on each page that is written.
  void expectToFill(std::span<std::byte> memory) override {
    preferHugePages(memory);
  }

  void launch(unsigned kernel, std::span<void *const> args) override {
    Launcher &launcher = launchers[kernel];
    std::ranges::copy(args, launcher.args.begin());
    if (launcher.shares == 1)
      return launcher.run(0);
    // The team keeps one size, as changing that costs more than idle threads
    // do.
#pragma omp parallel for schedule(static, 1) num_threads(threads)
    for (int64_t share = 0; share < launcher.shares; ++share)
      launcher.run(share);
  }

  void pack(const fb::PackMatrix &pack, const void *from, void *to) override {
    gemm->pack(pack, from, to);
  }

  void copy(void *to, const void *from, size_t bytes) override {
    if (bytes > 0)
      std::memmove(to, from, bytes);
  }

  void replay(uint64_t, const std::function<void()> &enqueue) override {
    enqueue();
  }

  void synchronize(const std::function<void()> &) override {}

private:
  /// A kernel, with its tasks dealt into one share for each thread worth using.
  struct Launcher {
    KernelLibrary::Kernel kernel;
    int64_t tasks, shares;
    std::vector<void *> args;
    Buffer scratch;

    int64_t firstTask(int64_t share) const {
      return tasks / shares * share + std::min(share, tasks % shares);
    }

    void run(int64_t share) const {
      if (tasks > 0)
        kernel(args.data(), firstTask(share), firstTask(share + 1));
    }
  };

  PageAllocator pages;
  std::shared_ptr<const KernelLibrary> library;
  std::unique_ptr<Gemm> gemm;
  Attention attention;
  unsigned threads;
  std::vector<Launcher> launchers;
};

} // namespace

unsigned countUsableCpus() { return omp_get_num_procs(); }

std::unique_ptr<Device>
createCpuDevice(const fb::Program &program,
                std::shared_ptr<const KernelLibrary> library,
                unsigned threads) {
  return std::make_unique<CpuDevice>(program, std::move(library), threads);
}

} // namespace fp8::rt
