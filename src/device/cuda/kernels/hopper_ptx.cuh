#pragma once

#include "device/cuda/kernels/ptx.cuh"

// The instructions of sm_90a alone. The tests' emulation replaces this file.

namespace shoal::cuda {

// In shared memory. A phase ends when `count` threads have arrived and the bytes that they announced are
// there.
using Barrier = uint64_t;

// With __syncthreads to follow.
__device__ inline void set_up_barrier(Barrier& barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(&barrier)), "r"(count)
               : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void arrive_at(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(shared_address(&barrier)) : "memory");
}

// Until that phase has ended. It must be the current one, or the one before.
__device__ inline void wait_for_phase(Barrier& barrier, int phase) {
  asm volatile(
      "{ .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again; }"
      :
      : "r"(shared_address(&barrier)), "r"(phase & 1)
      : "memory");
}

// Arrives at the barrier, and has the copy engine bring bytes that it waits for. All is aligned to 16.
__device__ inline void start_bulk_copy(void* shared, const void* global, int bytes, Barrier& barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

// Comes between writing registers and the start of products that read them.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void finish_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

#define SHOAL_FOUR(four) "+f"((four).x), "+f"((four).y), "+f"((four).z), "+f"((four).w)

// Keeps the compiler from moving an access to these sums across a wait.
__device__ inline void pin(float4& sums) { asm volatile("" : SHOAL_FOUR(sums) : : "memory"); }

// Four warps start c += a * b, each with its own `a` as for multiply_add, and a `c` for every eight columns.
// Column n of b is 32 bytes at the shared address b + offset + 128 n, but with bits 7 to 9 of each address
// xored into bits 4 to 6.
template <int kGroups>
__device__ void start_product(const uint4& a, uint32_t b, int offset, float4* c) {
  constexpr uint64_t kSwizzledRows = (uint64_t{1} << 62) | (uint64_t{1024 / 16} << 32) | (1 << 16);
  const uint64_t descriptor = kSwizzledRows + (b / 16) + (offset / 16);
  if constexpr (kGroups == 2) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7}, "
        "{%8, %9, %10, %11}, %12, 1, 1, 1, 0;"
        : SHOAL_FOUR(c[0]), SHOAL_FOUR(c[1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
  } else if constexpr (kGroups == 4) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, "
        "%11, %12, %13, %14, %15}, "
        "{%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
        : SHOAL_FOUR(c[0]), SHOAL_FOUR(c[1]), SHOAL_FOUR(c[2]), SHOAL_FOUR(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
  } else if constexpr (kGroups == 8) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, "
        "%11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "
        "%31}, "
        "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
        : SHOAL_FOUR(c[0]), SHOAL_FOUR(c[1]), SHOAL_FOUR(c[2]), SHOAL_FOUR(c[3]), SHOAL_FOUR(c[4]),
          SHOAL_FOUR(c[5]), SHOAL_FOUR(c[6]), SHOAL_FOUR(c[7])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
  } else {
    static_assert(kGroups == 16);
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, "
        "%11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "
        "%31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, "
        "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
        "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
        : SHOAL_FOUR(c[0]), SHOAL_FOUR(c[1]), SHOAL_FOUR(c[2]), SHOAL_FOUR(c[3]), SHOAL_FOUR(c[4]),
          SHOAL_FOUR(c[5]), SHOAL_FOUR(c[6]), SHOAL_FOUR(c[7]), SHOAL_FOUR(c[8]), SHOAL_FOUR(c[9]),
          SHOAL_FOUR(c[10]), SHOAL_FOUR(c[11]), SHOAL_FOUR(c[12]), SHOAL_FOUR(c[13]), SHOAL_FOUR(c[14]),
          SHOAL_FOUR(c[15])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
  }
}

#undef SHOAL_FOUR

}  // namespace shoal::cuda
