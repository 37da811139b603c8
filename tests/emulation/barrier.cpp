// Hopper's barriers in shared memory, and the bulk copies that they wait for.

#include <algorithm>
#include <span>
#include <vector>

#include "device/cuda/kernels/hopper_ptx.cuh"
#include "emulation/machine.h"
#include "emulation/memory.h"

namespace shoal::cuda {
namespace {

using emulation::require;

struct BulkCopy {
  const Barrier* barrier;
  std::byte* destination;
  std::vector<std::byte> bytes;
};

std::vector<BulkCopy> bulk_copies;

}  // namespace

void set_up_barrier(Barrier& barrier, int count) {
  require(emulation::compute_capability() == 90, "an instruction of sm_90a on another GPU");
  barrier = {static_cast<int16_t>(count), static_cast<int16_t>(count), 0};
}

void arrive_at(Barrier& barrier) {
  require(barrier.count > 0, "a barrier that is not set up");
  if (--barrier.missing > 0) return;
  std::erase_if(bulk_copies, [&](const BulkCopy& copy) {
    if (copy.barrier == &barrier) std::ranges::copy(copy.bytes, copy.destination);
    return copy.barrier == &barrier;
  });
  barrier.missing = barrier.count;
  ++barrier.phase;
}

void wait_for_phase(Barrier& barrier, int phase) {
  emulation::wait_until([&] { return barrier.phase > phase; });
  require(barrier.phase == phase + 1, "a wait for a phase that parity cannot tell from a later one");
}

void start_bulk_copy(void* shared, const void* global, int bytes, Barrier& barrier) {
  require(emulation::is_shared(shared, bytes) && emulation::is_on_gpu(global, bytes),
          "cp.async.bulk needs a shared and a global address");
  require((shared_address(shared) | reinterpret_cast<uintptr_t>(global) | bytes) % sizeof(uint4) == 0,
          "cp.async.bulk with a misaligned address or size");
  const std::span source(static_cast<const std::byte*>(global), bytes);
  bulk_copies.push_back({&barrier, static_cast<std::byte*>(shared), {source.begin(), source.end()}});
  std::fill_n(static_cast<std::byte*>(shared), bytes, emulation::kPoison);
  arrive_at(barrier);
}

}  // namespace shoal::cuda
