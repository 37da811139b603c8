// Any weights in float32 arithmetic.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/float_matmul.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/panel_matmul-inl.h"
#include "device/cpu/simd/scales-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

// For indices from 0 to 15.
HWY_INLINE Floats look_up(const Codebook& codebook, Ints codes) {
  const auto within = hn::IndicesFromVec(kFloats, hn::And(codes, hn::Set(kInts, kLanes - 1)));
  Floats levels = hn::TableLookupLanes(load_floats(codebook.data()), within);
  SHOAL_UNROLL
  for (int32_t first = kLanes; first < std::ssize(codebook); first += kLanes) {
    const auto is_beyond = hn::RebindMask(kFloats, hn::Gt(codes, hn::Set(kInts, first - 1)));
    levels = hn::IfThenElse(is_beyond, hn::TableLookupLanes(load_floats(&codebook[first]), within), levels);
  }
  return levels;
}

struct FloatPanel {
  static constexpr int64_t kValues = 128;

  HWY_INLINE void decode(const Matmul& matmul, Range rows, Range columns, StoredRows stored) {
    const MatrixPiece& piece = *matmul.piece;
    if (piece.bits() == 4) {
      decode_codes(piece, rows, columns, stored);
      return;
    }
    for (int64_t v = 0; v < kRowVectors; ++v) {
      visit_dtype(piece.dtype, [&]<typename T>(T /*type*/) HWY_ATTR { widen<T>(stored, v); });
    }
  }

  template <typename T>
  HWY_INLINE void widen(StoredRows stored, int64_t v) {
    for_each_word(stored, v, [&](int64_t word, Ints bits) HWY_ATTR {
      if constexpr (std::is_same_v<T, float>) {
        values[word].store(v, hn::BitCast(kFloats, bits));
      } else {
        const auto [even, odd] = widen_pairs<T>(bits);
        values[2 * word].store(v, even);
        values[(2 * word) + 1].store(v, odd);
      }
    });
  }

  HWY_INLINE void decode_codes(const MatrixPiece& piece, Range rows, Range columns, StoredRows stored) {
    const BlockScales& blocks = piece.block_scales();
    const Codebook codebook = blocks.codebook;
    const SpanReader reader(piece);
    ChunkSpans<kPanelRows> chunk;
    if (blocks.codes == CodeType::int4) {
      chunk.read(reader, rows, columns);
    } else {
      chunk.spans = reader.spans_of(columns);
      read_scales(piece, rows, columns, chunk.scales.data());
      std::fill_n(chunk.zero_points.begin(), chunk.spans.size(), RowFloats<kPanelRows>());
    }
    std::array<Column<int32_t>, kValues / 8> words;
    for (int64_t v = 0; v < kRowVectors; ++v) {
      for_each_word(stored, v, [&](int64_t word, Ints codes) HWY_ATTR { words[word].store(v, codes); });
      for (int64_t first = 0; first < columns.size(); first += 8) {
        const int64_t span = reader.index_of(columns.begin + first) - chunk.spans.begin;
        const Floats scale = load_floats(&chunk.scales[span][v * kLanes]);
        const Floats zero_point = load_floats(&chunk.zero_points[span][v * kLanes]);
        Ints codes = words[first / 8].load(v);
        SHOAL_UNROLL
        for (int64_t nibble = 0; nibble < 8; ++nibble, codes = hn::ShiftRight<4>(codes)) {
          // A byte's low nibble is its second value.
          const Floats level = look_up(codebook, hn::And(codes, hn::Set(kInts, 15)));
          values[first + (nibble ^ 1)].store(v, hn::Mul(hn::Sub(level, zero_point), scale));
        }
      }
    }
  }

  std::array<Column<float>, kValues> values;
};

struct FloatArithmetic {
  using Panel = FloatPanel;
  static constexpr int64_t kChunkValues = Panel::kValues;
  static constexpr int64_t kTileTokens = HWY_TARGET == HWY_AVX3 ? 8 : 6;  // as the registers allow
  static constexpr MatmulCost kPanelCost = {kTransposeCost + 11, 2.5};

  // A tile is [value][token].
  static int64_t tile_bytes(int64_t values, int64_t tokens) {
    return values * tokens * int64_t{sizeof(float)};
  }

  static void pack(const Matmul& /*matmul*/, const float* values, int64_t count, TilePlace place,
                   std::byte* tile) {
    float* packed = reinterpret_cast<float*>(tile) + place.index;
    for (int64_t i = 0; i < count; ++i) packed[i * place.tokens] = values[i];
  }

  template <int64_t Tokens>
  static void multiply(const Panel& panel, const std::byte* tile, int64_t count,
                       Column<float>* HWY_RESTRICT sums, Prefetcher& prefetcher) {
    const auto* inputs = reinterpret_cast<const float*>(tile);
    Grid<Floats, Tokens, kRowVectors> totals;
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) totals[t].fill(hn::Zero(kFloats));
    for (int64_t i = 0; i < count; ++i, inputs += Tokens) {
      if (i % (kChunkValues / kPanelRows) == 0) prefetcher.fetch_rows(1);
      std::array<Floats, kRowVectors> weights;
      SHOAL_UNROLL
      for (int64_t v = 0; v < kRowVectors; ++v) weights[v] = panel.values[i].load(v);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        const Floats input = hn::Set(kFloats, inputs[t]);
        SHOAL_UNROLL
        for (int64_t v = 0; v < kRowVectors; ++v) totals[t][v] = hn::MulAdd(weights[v], input, totals[t][v]);
      }
    }
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      SHOAL_UNROLL
      for (int64_t v = 0; v < kRowVectors; ++v) sums[t].store(v, hn::Add(sums[t].load(v), totals[t][v]));
    }
  }
};

void install(Kernels& kernels) { kernels.in_float32 = PanelMatmul<FloatArithmetic>::kernel(); }

#else
void install(Kernels& /*kernels*/) {}
#endif
}  // namespace
}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::cpu {
HWY_EXPORT(install);
void install_float_matmul(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
