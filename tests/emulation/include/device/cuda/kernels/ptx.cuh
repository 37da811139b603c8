#pragma once

// Takes the place of the file of this name in src/, which says what these do.

#include <cuda_runtime.h>

#include "base/dtype.h"
#include "emulation/block.h"

namespace shoal::cuda {

template <typename Layout>
Layout& shared_memory() {
  return *static_cast<Layout*>(emulation::shared_memory(sizeof(Layout)));
}

inline uint4 load_once(const uint4* address) { return *address; }
inline void prefetch(const void* /*address*/) {}
inline uint32_t pack_bf16(float first, float second) {
  return float_to_bf16(first) | (uint32_t{float_to_bf16(second)} << 16);
}
inline uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [](uint32_t pair, int shift) {
    return bf16_to_float(static_cast<uint16_t>(pair >> shift));
  };
  return pack_bf16((half(a, 0) * half(b, 0)) + half(c, 0), (half(a, 16) * half(b, 16)) + half(c, 16));
}
inline float quick_exp2(float x) { return std::exp2(x); }
inline float widen_f16(uint16_t bits) { return f16_to_float(bits); }

inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const char*>(pointer) - &shared_memory<char>());
}
inline uint32_t load_shared(uint32_t address) {
  return *reinterpret_cast<const uint32_t*>(&shared_memory<char>() + address);
}

void multiply_add(const uint4& a, const uint2& b, float4& c);
uint4 load_matrices(const void* row);
uint4 load_matrices_transposed(const void* row);

inline void start_copy(uint4* shared, const void* global, bool is_present) {
  emulation::start_copy(shared, global, sizeof(uint4), is_present);
}
inline void start_word_copy(uint32_t* shared, const void* global) {
  emulation::start_copy(shared, global, sizeof(uint32_t), /*is_present=*/true);
}
using emulation::end_copy_group;
template <int kPending>
void finish_copy_groups() {
  emulation::finish_copy_groups(kPending);
}
inline void finish_copies() {
  end_copy_group();
  finish_copy_groups<0>();
}

inline void let_next_kernel_start() {}
using emulation::wait_for_previous_kernel;

}  // namespace shoal::cuda
