// The rotary embedding, and the cache write that follows it.

#include "device/cuda/kernels/pages.cuh"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    angles_kernel(RotaryTable table, const RotaryPosition* positions, Tensor angles) {
  const int64_t row = blockIdx.x;
  const int64_t half = angles.cols / 2;
  for (int64_t i = thread_index(); i < half; i += thread_count()) {
    const float angle = table.angle_of(i, positions[row]);
    store(angles, row, i, table.amplitude * cosf(angle));
    store(angles, row, half + i, table.amplitude * sinf(angle));
  }
}

// A thread takes one pair.
__global__ void __launch_bounds__(kThreads) turn_kernel(Tensor angles, Pairing pairing, Tensor heads) {
  const int64_t row = blockIdx.x;
  const int64_t half = angles.cols / 2;
  const int64_t index = (int64_t{blockIdx.y} * thread_count()) + thread_index();
  if (2 * index >= heads.cols) return;
  const int64_t pair = index % half;
  const int64_t first = pairing == Pairing::halves ? (2 * index) - pair : 2 * index;
  const int64_t second = first + (pairing == Pairing::halves ? half : 1);
  const float cosine = load(angles, row, pair);
  const float sine = load(angles, row, half + pair);
  const float x = load(heads, row, first);
  const float y = load(heads, row, second);
  store(heads, row, first, (x * cosine) - (y * sine));
  store(heads, row, second, (y * cosine) + (x * sine));
}

// A thread takes the same kCount places in both halves of a query, key or value head: of the part that the
// angles cover, or of the rest.
template <int kCount>
__global__ void __launch_bounds__(kThreads)
    rotate_kernel(Heads heads, Tensor angles, QueryKeyValue projected, const int32_t* slots, KvCache cache) {
  let_next_kernel_start();
  const int64_t row = blockIdx.x;
  const auto half = static_cast<int>(heads.size / 2);
  const int index = ((static_cast<int>(blockIdx.y) * thread_count()) + thread_index()) * kCount;
  const int place = index % half;
  const auto pairs = static_cast<int>(angles.cols / 2);
  const int first_place = place < pairs ? place : pairs + place;
  const int second_place = (place < pairs ? pairs : half) + place;
  const int64_t kv_or_more = (index / half) - heads.query_count;
  const int slot = slots[row];
  wait_for_previous_kernel();
  if (kv_or_more >= 2 * heads.kv_count || (kv_or_more >= 0 && slot < 0)) return;

  const auto move = [&](const Tensor& source, int64_t head, bool rotates, const Tensor& target,
                        int64_t target_row) {
    Pack<kCount> first = load_pack<kCount>(source, row, (head * heads.size) + first_place);
    Pack<kCount> second = load_pack<kCount>(source, row, (head * heads.size) + second_place);
    if (rotates && place < pairs) {
      const Pack<kCount> cosines = load_pack<kCount>(angles, row, place);
      const Pack<kCount> sines = load_pack<kCount>(angles, row, second_place);
      for (int i = 0; i < kCount; ++i) {
        const float turned = (first[i] * cosines[i]) - (second[i] * sines[i]);
        second[i] = (second[i] * cosines[i]) + (first[i] * sines[i]);
        first[i] = turned;
      }
    }
    store_pack<kCount>(target, target_row, first_place, first);
    store_pack<kCount>(target, target_row, second_place, second);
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
  launch<rotate_kernel<kCount>>(queue,
                                {.x = angles.rows, .y = ceil_div(count, kThreads), .may_start_early = true},
                                threads_for(count, kThreads), heads, angles, projected, slots, cache);
}

}  // namespace

void rotate(const Queue& queue, Tensor angles, Pairing pairing, Tensor heads) {
  const int64_t pairs = heads.cols / 2;
  launch<turn_kernel>(queue, {heads.rows, ceil_div(pairs, kThreads)}, threads_for(pairs, kThreads), angles,
                      pairing, heads);
}

void rotary_angles(const Queue& queue, const RotaryTable& table, const RotaryPosition* positions,
                   Tensor angles) {
  launch<angles_kernel>(queue, {angles.rows}, threads_for(angles.cols / 2, kThreads), table, positions,
                        angles);
}

void rotate_and_cache(const Queue& queue, const Heads& heads, Tensor angles, const QueryKeyValue& projected,
                      const int32_t* slots, const KvCache& cache) {
  const Tensor cosines = angles.column_range({0, angles.cols / 2});
  if (heads.size / 2 % kPackValues == 0 &&
      moves_packs(queue, cosines, projected.queries, projected.keys, projected.values)) {
    launch_rotate<kPackValues>(queue, heads, angles, projected, slots, cache);
  } else {
    launch_rotate<1>(queue, heads, angles, projected, slots, cache);
  }
}

}  // namespace shoal::cuda
