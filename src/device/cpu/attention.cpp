#include "device/cpu/attention.h"

#include <omp.h>

#include <algorithm>
#include <numeric>
#include <span>

namespace shoal::cpu {
namespace {

int64_t head_page_bytes(const Heads& heads, DType dtype) {
  return 2 * kPageTokens * heads.size * size_of(dtype);
}

HeadPages pages_of(const KvCache& cache, const Heads& heads, int64_t kv) {
  const int64_t bytes = head_page_bytes(heads, cache.dtype);
  return {static_cast<std::byte*>(cache.pages) + (kv * bytes), heads.kv_count * bytes, heads.size,
          cache.dtype};
}

// The queries of one sequence that read one key/value head, numbered token by token and then head by head.
struct HeadQueries {
  const Heads& heads;
  int64_t kv;
  Tensor queries;  // the sequence's rows
  Tensor output;

  int64_t count() const { return queries.rows * heads.readers_of(kv).size(); }

  // `view_of(token)` gives a row with only what it sees.
  template <typename ViewOf>
  AttentionTile tile(Range numbers, const HeadPages& head, const int32_t* pages, ViewOf view_of) const {
    const Range readers = heads.readers_of(kv);
    AttentionTile made = {.head = head, .pages = pages, .score_scale = heads.score_scale};
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      const int64_t token = number / readers.size();
      const int64_t reader = readers.begin + (number % readers.size());
      const int64_t column = reader * heads.size;
      AttentionTile::Row& row = made.rows[made.row_count++];
      row = view_of(token);
      row.query = queries.row(token) + column;
      row.output = output.row(token) + column;
      if (heads.sinks != nullptr) row.sink = heads.sinks[reader];
    }
    return made;
  }
};

// Packing costs as much as a few queries do.
bool suits_short_attention(const Context& context, const Heads& heads, int64_t query_rows,
                           int64_t key_count) {
  constexpr int64_t kLeastRows = 64;
  return context.precision == Precision::fast && context.kernels.short_attention.attend != nullptr &&
         heads.size <= ShortAttention::kMaxHeadSize && std::min(query_rows, key_count) >= kLeastRows;
}

void attend_in_shorts(Context& context, const Heads& heads, int64_t groups, const QueryKeyValue& inputs,
                      Tensor output) {
  const ShortAttention& kernel = context.kernels.short_attention;
  const int64_t query_rows = inputs.queries.rows / groups;
  const int64_t key_count = inputs.keys.rows / groups;
  const int64_t bytes = kernel.packed_bytes(key_count, heads.size);
  auto* memory = context.packed_input.at_least<std::byte>(context.threads * bytes);
  // With few heads, threads share out a head's queries, and each packs its keys again.
  constexpr int64_t kLeastPartRows = 256;
  const int64_t parts = std::min(ceil_div(int64_t{4} * context.threads, groups * heads.kv_count),
                                 ceil_div(query_rows, kLeastPartRows));
  context.for_each(groups * heads.kv_count * parts, output.rows * output.cols * key_count, [&](int64_t task) {
    const int64_t group = task / parts / heads.kv_count;
    const int64_t kv = task / parts % heads.kv_count;
    const auto head_of = [&](const Tensor& all, Range rows, int64_t head) {
      return all.row_range(rows).column_range(nth_run(head, heads.size, all.cols));
    };
    std::byte* packed = memory + (omp_get_thread_num() * bytes);
    const Range key_rows = deal(inputs.keys.rows, groups, group);
    kernel.pack(head_of(inputs.keys, key_rows, kv), head_of(inputs.values, key_rows, kv), packed);
    const Range rows = deal(query_rows, parts, task % parts).shifted(group * query_rows);
    for (int64_t head = heads.readers_of(kv).begin; head < heads.readers_of(kv).end; ++head) {
      kernel.attend(packed, key_count, heads.score_scale, head_of(inputs.queries, rows, head),
                    head_of(output, rows, head));
    }
  });
}

}  // namespace

void write_cache(const Context& context, const Heads& heads, Tensor keys, Tensor values, const int32_t* slots,
                 const KvCache& cache) {
  // By head, because neighbouring tokens share cache lines of the keys.
  context.for_each(heads.kv_count, keys.rows * keys.cols, [&](int64_t kv) {
    const HeadPages head = pages_of(cache, heads, kv);
    const int64_t column = kv * heads.size;
    for (int64_t token = 0; token < keys.rows; ++token) {
      context.kernels.store_key_value(head, slots[token], keys.row(token) + column,
                                      values.row(token) + column);
    }
  });
}

void attend_cached(const Context& context, const Heads& heads, int64_t window, const PagedBatch& batch,
                   const KvCache& cache, Tensor queries, Tensor output) {
  if (queries.empty()) return;
  const std::span sequences(batch.sequences, batch.sequence_count);
  // Decoding with few key/value heads needs smaller tiles to occupy every thread.
  const int64_t tile_rows =
      std::min(ceil_div(queries.rows * heads.query_count, context.threads), AttentionTile::kMaxRows);
  const auto tiles_per_head = [&](const StepSequence& sequence) {
    return ceil_div(sequence.token_count * std::min(heads.group, heads.query_count), tile_rows);
  };
  int64_t tasks = 0;
  int64_t work = 0;
  for (const StepSequence& sequence : sequences) {
    tasks += tiles_per_head(sequence) * heads.kv_count;
    work += int64_t{sequence.token_count} * sequence.context_length * queries.cols;
  }

  context.for_each(tasks, work, [&](int64_t task) {
    const StepSequence* sequence = sequences.data();
    for (; task >= tiles_per_head(*sequence) * heads.kv_count; ++sequence) {
      task -= tiles_per_head(*sequence) * heads.kv_count;
    }
    const Range rows = Range{0, sequence->token_count}.shifted(sequence->first_row);
    const HeadQueries all = {heads, task / tiles_per_head(*sequence), queries.row_range(rows),
                             output.row_range(rows)};
    const Range numbers = nth_run(task % tiles_per_head(*sequence), tile_rows, all.count());
    if (numbers.empty()) return;
    const auto view_of = [&](int64_t token) -> AttentionTile::Row {
      const int64_t own = sequence->context_length - sequence->token_count + token;
      const int64_t first = window > 0 ? std::max<int64_t>(own + 1 - window, 0) : 0;
      const int32_t* ends = batch.block_ends != nullptr ? batch.block_ends + rows.begin + token : nullptr;
      if (ends == nullptr || *ends == 0) return {.visible = {first, own + 1}};
      return {.visible = {first, *ends}, .own = own, .block_ends = ends};
    };
    context.kernels.attend(
        all.tile(numbers, pages_of(cache, heads, all.kv), batch.pages + sequence->first_page, view_of));
  });
}

void attend(Context& context, const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
            Tensor output) {
  if (queries.empty()) return;
  const int64_t key_count = keys.rows / groups;
  if (suits_short_attention(context, heads, queries.rows / groups, key_count)) {
    attend_in_shorts(context, heads, groups, {queries, keys, values}, output);
    return;
  }
  // Each thread lays one head of one group out as pages of its own, and attends to those.
  const int64_t page_count = ceil_div(key_count, kPageTokens);
  const int64_t page_bytes = head_page_bytes(heads, DType::f32);
  auto* memory = context.packed_input.at_least<std::byte>(context.threads * page_count * page_bytes);
  auto* pages = context.padded_input.at_least<int32_t>(page_count);
  std::iota(pages, pages + page_count, 0);

  context.for_each(groups * heads.kv_count, queries.rows * queries.cols * key_count, [&](int64_t task) {
    const int64_t group = task / heads.kv_count;
    const Range rows = deal(queries.rows, groups, group);
    const HeadQueries all = {heads, task % heads.kv_count, queries.row_range(rows), output.row_range(rows)};
    const HeadPages head = {memory + (omp_get_thread_num() * page_count * page_bytes), page_bytes,
                            heads.size};
    // Leftovers of other operations could be subnormal floats, which are slow even when ignored.
    std::fill_n(head.values<std::byte>(page_count - 1), page_bytes, std::byte{0});
    for (int64_t key = 0; key < key_count; ++key) {
      const int64_t row = (group * key_count) + key;
      const int64_t column = all.kv * heads.size;
      context.kernels.store_key_value(head, key, keys.row(row) + column, values.row(row) + column);
    }
    for (int64_t tile = 0; tile < ceil_div(all.count(), AttentionTile::kMaxRows); ++tile) {
      const Range numbers = nth_run(tile, AttentionTile::kMaxRows, all.count());
      // Which queries of a group fill a tile depends on the rank's shard of it.
      const bool is_wide =
          numbers.size() == AttentionTile::kMaxRows && (heads.group == 1 || !context.is_reproducible);
      const auto kernel = is_wide ? context.kernels.attend_wide : context.kernels.attend;
      kernel(all.tile(numbers, head, pages,
                      [&](int64_t /*token*/) { return AttentionTile::Row{.visible = {0, key_count}}; }));
    }
  });
}

}  // namespace shoal::cpu
