#include "cluster/bandwidth.h"

namespace shoal {
namespace {

constexpr int64_t kStreams = 4;

// ThreadSanitizer is not ready yet when the loader chooses a clone.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
uint64_t
sum_streams(const uint64_t* words, int64_t length) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t stream = 0; stream < kStreams; ++stream) sum += words[(stream * length) + i];
  }
  return sum;
}

}  // namespace

uint64_t read_plainly(const Memory& memory, int threads) {
  constexpr int64_t kLineWords = 8;
  const int64_t length =
      memory.size() / int64_t{sizeof(uint64_t)} / (threads * kStreams * kLineWords) * kLineWords;
  uint64_t sum = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
  for (int thread = 0; thread < threads; ++thread) {
    sum += sum_streams(memory.data<uint64_t>() + (thread * kStreams * length), length);
  }
  return sum;
}

}  // namespace shoal
