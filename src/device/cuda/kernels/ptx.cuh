#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Every instruction that plain CUDA C++ cannot say. The tests' emulation replaces this file.

namespace shoal::cuda {

// The block's dynamic shared memory, whose size `launch` takes from the same type.
template <typename Layout>
__device__ Layout& shared_memory() {
  extern __shared__ __align__(1024) uint4 shared_bytes[];
  return *reinterpret_cast<Layout*>(shared_bytes);
}

// For what is read once, and should not push the inputs out of L1.
__device__ inline uint4 load_once(const uint4* address) {
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(address));
  return words;
}

// Starts to bring the line of 128 bytes that holds this address into L2.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Rounds to nearest even; `first` goes in the low half.
__device__ inline uint32_t pack_bf16(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// a * b + c for pairs of bfloat16, rounded once.
__device__ inline uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t sums;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sums) : "r"(a), "r"(b), "r"(c));
  return sums;
}

__device__ inline float widen_f16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// 2^x in one instruction, with no subnormal results.
__device__ inline float quick_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// A warp's c += a * b, for bfloat16 a of 16 x 16 and b of 16 x 8. Lane 4g + t holds pairs of neighbours:
//   a: (g, 2t), (g + 8, 2t), (g, 2t + 8), (g + 8, 2t + 8), paired along the row
//   b: (2t, g), (2t + 8, g), paired down the column
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1), singly
__device__ inline void multiply_add(const uint4& a, const uint2& b, float4& c) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline uint32_t load_shared(uint32_t address) {
  return *static_cast<const uint32_t*>(__cvta_shared_to_generic(address));
}

// A warp loads four 8 x 8 matrices of 16-bit values from shared memory; lane 8m + r names row r of matrix m.
// Of each, lane 4g + t gets (g, 2t) and (g, 2t + 1).
__device__ inline uint4 load_matrices(const void* row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(shared_address(row))
               : "memory");
  return pairs;
}

// The same, but it gets (2t, g) and (2t + 1, g).
__device__ inline uint4 load_matrices_transposed(const void* row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(shared_address(row))
               : "memory");
  return pairs;
}

// Starts to copy 16 bytes from global to shared memory, or to write zeros if they are not present.
__device__ inline void start_copy(uint4* shared, const void* global, bool is_present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(is_present ? 16 : 0)
               : "memory");
}

// The same for 4 bytes.
__device__ inline void start_word_copy(uint32_t* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :
               : "r"(shared_address(shared)), "l"(global)
               : "memory");
}

// Waits for this thread's copies. Other threads see them after the next barrier.
__device__ inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// The same for the groups that have ended, but for the last kPending.
template <int kPending>
__device__ void finish_copy_groups() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

// Programmatic dependent launch. Both do nothing in a launch without it.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
// Until it has ended, and its results can be seen.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace shoal::cuda
