#pragma once

// Takes the place of the file of this name in src/, which says what these do.

#include "device/cuda/kernels/ptx.cuh"

namespace shoal::cuda {

struct alignas(8) Barrier {
  int16_t count;
  int16_t missing;
  int32_t phase;
};

void set_up_barrier(Barrier& barrier, int count);
void arrive_at(Barrier& barrier);
void wait_for_phase(Barrier& barrier, int phase);
// The destination is poison until the barrier's phase ends.
void start_bulk_copy(void* shared, const void* global, int bytes, Barrier& barrier);

// Products end at once.
inline void begin_products() {}
inline void finish_products() {}
inline void pin(float4& /*sums*/) {}
void multiply_add_from_shared(const uint4& a, uint32_t b, int groups, float4* c);
template <int kGroups>
void start_product(const uint4& a, uint32_t b, int offset, float4* c) {
  multiply_add_from_shared(a, b + offset, kGroups, c);
}

}  // namespace shoal::cuda
