// The rotary embedding, and the cache write that follows it.

#include "device/cuda/kernels/pages.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    angles_kernel(const float* frequencies, float amplitude, const int32_t* positions, Tensor angles) {
  const int64_t row = blockIdx.x;
  const int64_t half = angles.cols / 2;
  for (int64_t i = thread_index(); i < half; i += thread_count()) {
    const float angle = static_cast<float>(positions[row]) * frequencies[i];
    store(angles, row, i, amplitude * cosf(angle));
    store(angles, row, half + i, amplitude * sinf(angle));
  }
}

// A thread takes the same kCount places in both halves of one query, key or value head.
template <int kCount>
__global__ void __launch_bounds__(kThreads)
    rotate_kernel(Heads heads, Tensor angles, QueryKeyValue projected, const int32_t* slots, KvCache cache) {
  const int64_t row = blockIdx.x;
  const auto half = static_cast<int>(heads.size / 2);
  const int index = ((static_cast<int>(blockIdx.y) * thread_count()) + thread_index()) * kCount;
  const int place = index % half;
  const int64_t kv_or_more = (index / half) - heads.query_count;
  const int slot = slots[row];
  if (kv_or_more >= 2 * heads.kv_count || (kv_or_more >= 0 && slot < 0)) return;

  const auto move = [&](const Tensor& source, int64_t head, bool rotates, const Tensor& target,
                        int64_t target_row) {
    Pack<kCount> first = load_pack<kCount>(source, row, (head * heads.size) + place);
    Pack<kCount> second = load_pack<kCount>(source, row, (head * heads.size) + half + place);
    if (rotates) {
      const Pack<kCount> cosines = load_pack<kCount>(angles, row, place);
      const Pack<kCount> sines = load_pack<kCount>(angles, row, half + place);
      for (int i = 0; i < kCount; ++i) {
        const float turned = (first[i] * cosines[i]) - (second[i] * sines[i]);
        second[i] = (second[i] * cosines[i]) + (first[i] * sines[i]);
        first[i] = turned;
      }
    }
    store_pack<kCount>(target, target_row, place, first);
    store_pack<kCount>(target, target_row, half + place, second);
  };
  if (kv_or_more < 0) {
    const int64_t head = index / half;
    move(projected.queries, head, true,
         projected.queries.column_range(Range{0, heads.size}.shifted(head * heads.size)), row);
  } else if (kv_or_more < heads.kv_count) {
    move(projected.keys, kv_or_more, true, cache_page(cache, heads, slot / kPageKeys, kv_or_more).keys,
         slot % kPageKeys);
  } else {
    const int64_t kv = kv_or_more - heads.kv_count;
    move(projected.values, kv, false, cache_page(cache, heads, slot / kPageKeys, kv).values,
         slot % kPageKeys);
  }
}

template <int kCount>
void launch_rotate(const Queue& queue, const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                   const int32_t* slots, const KvCache& cache) {
  const int64_t count = (heads.query_count + (2 * heads.kv_count)) * (heads.size / 2 / kCount);
  launch<rotate_kernel<kCount>>(queue, {angles.rows, ceil_div(count, kThreads)}, threads_for(count, kThreads),
                                heads, angles, projected, slots, cache);
}

}  // namespace

void rotary_angles(const Queue& queue, const float* frequencies, float amplitude, const int32_t* positions,
                   Tensor angles) {
  launch<angles_kernel>(queue, {angles.rows}, threads_for(angles.cols / 2, kThreads), frequencies, amplitude,
                        positions, angles);
}

void rotate_and_cache(const Queue& queue, const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                      const int32_t* slots, const KvCache& cache) {
  const Tensor cosines = angles.column_range({0, heads.size / 2});
  if (are_packable(cosines, projected.queries, projected.keys, projected.values)) {
    launch_rotate<kPackValues>(queue, heads, angles, projected, slots, cache);
  } else {
    launch_rotate<1>(queue, heads, angles, projected, slots, cache);
  }
}

}  // namespace shoal::cuda
