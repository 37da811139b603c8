// The gated delta rule: one token by its recurrence, and more in chunks, as matrix products.
//
// Within a chunk, let D[i][j] be the product of the decays after token j up to token i, and D[i] that of all
// up to token i. With the state S from before the chunk,
//   delta[i]  = beta[i] (v[i] - D[i] S'k[i] - sum over j < i of D[i][j] (k[i] . k[j]) delta[j])
//   output[i] = D[i] S'q[i] + sum over j <= i of D[i][j] (q[i] . k[j]) delta[j]
//   S         = D[last] S + sum over j of D[last][j] k[j] delta[j]'

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/delta_rule.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kChunkTokens = 16;

// Decays so strong could turn subnormal in a product, and slow it.
HWY_INLINE float flushed(float decay) { return decay < 1e-20F ? 0 : decay; }

HWY_INLINE void scale_row(const float* values, float factor, int64_t count, float* scaled) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_some(hn::Mul(load_some(values + i, count - i), hn::Set(kFloats, factor)), scaled + i, count - i);
  }
}

HWY_INLINE void scale_to_length(const float* values, float length, int64_t count, float* scaled) {
  Floats squares = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats some = load_some(values + i, count - i);
    squares = hn::MulAdd(some, some, squares);
  }
  scale_row(values, length / std::sqrt(sum_of(kFloats, squares) + kDeltaEpsilon), count, scaled);
}

template <int64_t Rows, int64_t Vectors>
HWY_INLINE void multiply_tile(const Tensor& left, const Tensor& right, float kept, const Tensor& sums,
                              int64_t column, int64_t count) {
  Grid<Floats, Rows, Vectors> tile;
  SHOAL_UNROLL
  for (int64_t i = 0; i < Rows * Vectors; ++i) {
    const float* sum = sums.row(i / Vectors) + column + (i % Vectors * kLanes);
    tile[i / Vectors][i % Vectors] =
        kept == 0 ? hn::Zero(kFloats) : hn::Mul(load_some(sum, count), hn::Set(kFloats, kept));
  }
  const float* factors = left.row(0);
  const float* values = right.row(0) + column;
  for (int64_t k = 0; k < right.rows; ++k, ++factors, values += right.stride) {
    SHOAL_UNROLL
    for (int64_t i = 0; i < Rows * Vectors; ++i) {
      Floats& sum = tile[i / Vectors][i % Vectors];
      sum = hn::MulAdd(hn::Set(kFloats, factors[i / Vectors * left.stride]),
                       load_some(values + (i % Vectors * kLanes), count), sum);
    }
  }
  SHOAL_UNROLL
  for (int64_t i = 0; i < Rows * Vectors; ++i) {
    store_some(tile[i / Vectors][i % Vectors], sums.row(i / Vectors) + column + (i % Vectors * kLanes),
               count);
  }
}

template <int64_t Rows>
HWY_INLINE void multiply_rows(const Tensor& left, const Tensor& right, float kept, const Tensor& sums) {
  constexpr int64_t kVectors = 8 / Rows;
  int64_t column = 0;
  for (; column + (kVectors * kLanes) <= sums.cols; column += kVectors * kLanes) {
    multiply_tile<Rows, kVectors>(left, right, kept, sums, column, kLanes);
  }
  for (; column < sums.cols; column += kLanes) {
    multiply_tile<Rows, 1>(left, right, kept, sums, column, sums.cols - column);
  }
}

// sums = kept * sums + left * right
HWY_NOINLINE void multiply(Tensor left, Tensor right, float kept, Tensor sums) {
  int64_t row = 0;
  const auto rest = [&](const Tensor& tensor) { return tensor.row_range({row, tensor.rows}); };
  for (; row + 4 <= sums.rows; row += 4) multiply_rows<4>(rest(left), right, kept, rest(sums));
  for (; row + 2 <= sums.rows; row += 2) multiply_rows<2>(rest(left), right, kept, rest(sums));
  if (row < sums.rows) multiply_rows<1>(rest(left), right, kept, rest(sums));
}

void run_one_token(const DeltaRun& run) {
  const Tensor& state = run.state;
  std::array<float, kMaxDeltaHeadSize> query;
  std::array<float, kMaxDeltaHeadSize> key;
  std::array<float, kMaxDeltaHeadSize> delta;
  scale_to_length(run.inputs.queries.row(0), 1 / std::sqrt(static_cast<float>(state.rows)), state.rows,
                  query.data());
  scale_to_length(run.inputs.keys.row(0), 1, state.rows, key.data());
  const float decay = flushed(run.decay(0));
  const float beta = run.beta(0);
  const Tensor deltas = Tensor::of(delta.data(), 1, state.cols);
  multiply(Tensor::of(key.data(), 1, state.rows), state, 0, deltas);
  const float* value = run.inputs.values.row(0);
  for (int64_t j = 0; j < state.cols; ++j) delta[j] = beta * (value[j] - (decay * delta[j]));
  multiply(Tensor::of(key.data(), state.rows, 1), deltas, decay, state);
  multiply(Tensor::of(query.data(), 1, state.rows), state, 0, run.output);
}

class Chunk {
 public:
  Chunk(const DeltaRun& run, Range tokens) : run_(run), tokens_(tokens), count_(tokens.size()) {}

  void run() {
    const Tensor& state = run_.state;
    const Tensor probes = Tensor::of(probes_.data(), 2 * count_, state.rows);
    const Tensor keys_across = Tensor::of(keys_across_.data(), state.rows, count_);
    lay_out(probes, keys_across);
    const Tensor overlaps = Tensor::of(overlaps_.data(), 2 * count_, count_);
    const Tensor recalled = Tensor::of(recalled_.data(), 2 * count_, state.cols);
    multiply(probes, keys_across, 0, overlaps);
    multiply(probes, state, 0, recalled);

    std::array<float, kChunkTokens> decays_since;  // D[i][j] for the current i
    float total_decay = 1;
    for (int64_t i = 0; i < count_; ++i) {
      const float decay = run_.decay(tokens_.begin + i);
      for (int64_t j = 0; j < i; ++j) decays_since[j] = flushed(decays_since[j] * decay);
      decays_since[i] = 1;
      total_decay = flushed(total_decay * decay);
      solve_token(i, decays_since, total_decay, overlaps, recalled);
    }
    for (int64_t row = 0; row < state.rows; ++row) {
      for (int64_t j = 0; j < count_; ++j) keys_across.row(row)[j] *= decays_since[j];
    }
    multiply(keys_across, recalled.row_range({0, count_}), total_decay, state);
  }

 private:
  // The probes are the keys and then the queries.
  void lay_out(const Tensor& probes, const Tensor& keys_across) const {
    const float query_length = 1 / std::sqrt(static_cast<float>(probes.cols));
    for (int64_t i = 0; i < count_; ++i) {
      float* key = probes.row(i);
      scale_to_length(run_.inputs.keys.row(tokens_.begin + i), 1, probes.cols, key);
      scale_to_length(run_.inputs.queries.row(tokens_.begin + i), query_length, probes.cols,
                      probes.row(count_ + i));
      for (int64_t row = 0; row < probes.cols; ++row) keys_across.row(row)[i] = key[row];
    }
  }

  // Row i of `recalled` turns from S'k[i] into delta[i].
  void solve_token(int64_t i, const std::array<float, kChunkTokens>& decays_since, float total_decay,
                   const Tensor& overlaps, const Tensor& recalled) const {
    const int64_t token = tokens_.begin + i;
    const auto weighed = [&](int64_t probe) {
      for (int64_t j = 0; j <= i; ++j) overlaps.row(probe)[j] *= decays_since[j];
      return overlaps.row_range({probe, probe + 1});
    };
    multiply(weighed(i), recalled.row_range({0, i}), total_decay, recalled.row_range({i, i + 1}));
    const float beta = run_.beta(token);
    const float* value = run_.inputs.values.row(token);
    float* delta = recalled.row(i);
    for (int64_t j = 0; j < recalled.cols; ++j) delta[j] = beta * (value[j] - delta[j]);

    const Tensor output = run_.output.row_range({token, token + 1});
    std::copy_n(recalled.row(count_ + i), output.cols, output.row(0));
    multiply(weighed(count_ + i), recalled.row_range({0, i + 1}), total_decay, output);
  }

  const DeltaRun& run_;
  Range tokens_;
  int64_t count_;
  HWY_ALIGN std::array<float, 2 * kChunkTokens * kMaxDeltaHeadSize> probes_;
  HWY_ALIGN std::array<float, kChunkTokens * kMaxDeltaHeadSize> keys_across_;
  HWY_ALIGN std::array<float, 2 * kChunkTokens * kChunkTokens> overlaps_;
  HWY_ALIGN std::array<float, 2 * kChunkTokens * kMaxDeltaHeadSize> recalled_;
};

void delta_rule(const DeltaRun& run) {
  const int64_t tokens = run.output.rows;
  if (tokens == 1) {
    run_one_token(run);
    return;
  }
  for (int64_t chunk = 0; chunk < ceil_div(tokens, kChunkTokens); ++chunk) {
    Chunk(run, nth_run(chunk, kChunkTokens, tokens)).run();
  }
}

void install(Kernels& kernels) { kernels.delta_rule = delta_rule; }

#else
void install(Kernels& /*kernels*/) {}
#endif
}  // namespace
}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::cpu {
HWY_EXPORT(install);
void install_delta_rule(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
