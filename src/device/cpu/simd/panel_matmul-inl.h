// The loops of a matrix multiplication for any number of tokens. Included once per instruction set.
//
// One chunk of a few rows is decoded from the checkpoint's layout into a panel that stays in the first-level
// cache, and is multiplied by one tile of tokens after another. Vectors run across rows and activations are
// broadcast, so time grows evenly with the tokens, and a token's result depends on no other.
//
// Besides what PackedTokens needs, an `Arithmetic` has:
//   kPanelCost
//   Panel::decode(matmul, rows, columns, stored)
//   multiply<Tokens>(panel, tile, count, sums, prefetcher)    adds to a column of sums for each token
#if defined(SHOAL_SIMD_PANEL_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_PANEL_MATMUL_INL_H
#undef SHOAL_SIMD_PANEL_MATMUL_INL_H
#else
#define SHOAL_SIMD_PANEL_MATMUL_INL_H
#endif

#include <bit>
#include <utility>

#include "device/cpu/simd/byte_codes-inl.h"
#include "device/cpu/simd/packed_tokens-inl.h"
#include "device/cpu/simd/panel-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// A share of the scales of kRows rows from `row` on, which lie together.
template <int64_t kRows>
HWY_INLINE void prefetch_scales(const MatrixPiece& piece, int64_t row, Range columns) {
  if (!piece.quantized) return;
  const BlockScales& blocks = *piece.quantized;
  const int span_bits = std::countr_zero<uint64_t>(blocks.span);
  const int64_t per_row = ((blocks.phase + piece.width - 1) >> span_bits) + 1;
  const Range share = {(row * per_row) + ((kRows * columns.begin) >> span_bits),
                       (row * per_row) + ((kRows * columns.end) >> span_bits) + 1};
  const auto fetch = [&](const Memory& memory, int64_t bytes) {
    for (int64_t byte = share.begin * bytes; byte < share.end * bytes; byte += kCacheLineBytes) {
      __builtin_prefetch(memory.data() + byte, 0, 2);
    }
  };
  fetch(blocks.scales, blocks.scale_bytes());
  if (blocks.zero_points.size() > 0) fetch(blocks.zero_points, 1);
}

// A token's sums for a whole vector of rows.
HWY_INLINE void store_rows(const Matmul& matmul, int64_t token, int64_t row, Floats sums) {
  if (HWY_LIKELY(matmul.piece->output_step == 1)) {
    const int64_t first = matmul.piece->first_output + row;
    hn::StoreU(matmul.bias != nullptr ? hn::Add(sums, hn::LoadU(kFloats, matmul.bias + first)) : sums,
               kFloats, matmul.output.row(token) + first);
    return;
  }
  std::array<float, kLanes> lanes;
  hn::StoreU(sums, kFloats, lanes.data());
  for (int64_t i = 0; i < kLanes; ++i) matmul.store(token, row + i, lanes[i]);
}

template <typename Arithmetic>
class PanelMatmul {
 public:
  static MatmulKernel kernel() {
    return {.packing = Packed::packing,
            .pack = Packed::pack,
            .row_multiple = kPanelRows,
            .multiply = multiply,
            .cost = Arithmetic::kPanelCost};
  }

  static void multiply(const Matmul& matmul, Range rows) {
    matmul.is_exact() ? multiply_into<ExactColumn>(matmul, rows) : multiply_into<Column<float>>(matmul, rows);
  }

 private:
  using Packed = PackedTokens<Arithmetic>;
  using Panel = typename Arithmetic::Panel;
  using ExactColumn = std::array<double, kPanelRows>;
  static constexpr int64_t kChunkValues = Arithmetic::kChunkValues;
  static constexpr int64_t kTileTokens = Arithmetic::kTileTokens;
  // Up to this many tokens, memory is the limit, and one panel after another reads it in order. More tokens
  // would not stay cached, so a block of panels shares each chunk of them.
  static constexpr int64_t kMaxStreamedTokens = 32;

  static HWY_INLINE StoredRows stored_rows(const MatrixPiece& piece, int64_t bits, int64_t row,
                                           Range columns) {
    const int64_t stride = (piece.width * bits) >> 3;
    return {piece.values.data<uint8_t>() + (row * stride) + ((columns.begin * bits) >> 3), stride,
            (columns.size() * bits) >> 3};
  }

  // What to fetch while `now` is multiplied.
  static HWY_INLINE StoredRows coming_after(StoredRows now, int64_t row_start, Range block, int64_t row) {
    // A panel of long rows would not stay cached beside the next, but each of its rows is a stream.
    constexpr int64_t kMaxCachedBytes = int64_t{128} << 10;
    if (block.size() <= kPanelRows && kPanelRows * now.stride > kMaxCachedBytes) {
      return {now.first + (2 * now.bytes), now.stride, now.bytes};
    }
    if (block.size() <= kPanelRows) {
      // As large a share of the next panel, whose rows lie together.
      return {now.first - row_start + (kPanelRows * (now.stride + row_start)), now.bytes, now.bytes};
    }
    const bool is_last_panel = row + kPanelRows >= block.end;
    now.first += is_last_panel ? now.bytes - ((row - block.begin) * now.stride) : kPanelRows * now.stride;
    return now;
  }

  // Through a copy, where whole vectors of whole panels would reach past the piece, or a pair past the chunk.
  // 8-bit weights take that way too, and become float32 on it.
  static HWY_INLINE void decode(const Matmul& matmul, Range rows, Range columns, StoredRows stored,
                                Panel& panel) {
    const Memory& values = matmul.piece->values;
    const int64_t readable = (stored.bytes + kVectorBytes - 1) & -kVectorBytes;
    HWY_ALIGN std::array<uint8_t, kPanelRows * kChunkValues * sizeof(float)> copy;
    if (matmul.piece->bits() == 8) {
      widen_bytes<kPanelRows>(*matmul.piece, rows, columns, reinterpret_cast<float*>(copy.data()));
      const int64_t bytes = columns.size() * int64_t{sizeof(float)};
      stored = {copy.data(), bytes, bytes};
    } else if (HWY_UNLIKELY(columns.size() % 2 != 0 || stored.first - values.data<uint8_t>() +
                                                               ((kPanelRows - 1) * stored.stride) + readable >
                                                           values.size())) {
      std::fill_n(copy.begin(), kPanelRows * readable, 0);
      for (int64_t row = 0; row < rows.size(); ++row) {
        std::copy_n(stored.first + (row * stored.stride), stored.bytes, &copy[row * readable]);
      }
      stored = {copy.data(), readable, stored.bytes};
    }
    panel.decode(matmul, rows, columns, stored);
  }

  template <size_t... Fewer>
  static constexpr auto by_token_count(std::index_sequence<Fewer...> /*counts*/) {
    return std::array{&Arithmetic::template multiply<Fewer + 1>...};
  }

  template <typename Sums>
  static HWY_INLINE void multiply_panel(const Panel& panel, const Packed& packed, int64_t chunk,
                                        int64_t count, Prefetcher& prefetcher, Sums* all_sums) {
    static constexpr auto kMultipliers = by_token_count(std::make_index_sequence<kTileTokens>());
    for (int64_t index = 0; index < packed.tile_count(); ++index) {
      const std::byte* tile = packed.tile(chunk, index);
      const int64_t tokens = packed.tokens_of(index).size();
      Sums* sums = all_sums + packed.tokens_of(index).begin;
      if constexpr (std::is_same_v<Sums, ExactColumn>) {
        std::array<Column<float>, kTileTokens> terms;
        SHOAL_UNROLL
        for (int64_t i = 0; i < kTileTokens * kRowVectors; ++i)
          terms[i / kRowVectors].store(i % kRowVectors, hn::Zero(kFloats));
        kMultipliers[tokens - 1](panel, tile, count, terms.data(), prefetcher);
        for (int64_t token = 0; token < tokens; ++token) add_on_grid(terms[token].rows, sums[token]);
      } else {
        kMultipliers[tokens - 1](panel, tile, count, sums, prefetcher);
      }
    }
  }

  // Takes the sums as [panel][token], and leaves them zero.
  template <typename Sums>
  static HWY_INLINE void store(const Matmul& matmul, Range block, Sums* sums) {
    for (int64_t token = 0; token < matmul.input.rows; ++token) {
      Sums* column = sums + token;
      for (int64_t row = block.begin; row < block.end; row += kPanelRows, column += matmul.input.rows) {
        const int64_t count = std::min(kPanelRows, block.end - row);
        if constexpr (std::is_same_v<Sums, ExactColumn>) {
          for (int64_t i = 0; i < count; ++i) matmul.store_exact(token, row + i, (*column)[i]);
        } else if (count == kPanelRows) {
          SHOAL_UNROLL
          for (int64_t v = 0; v < kRowVectors; ++v)
            store_rows(matmul, token, row + (v * kLanes), column->load(v));
        } else {
          for (int64_t i = 0; i < count; ++i) matmul.store(token, row + i, column->rows[i]);
        }
        *column = {};
      }
    }
  }

  template <typename Sums>
  static HWY_NOINLINE void multiply_into(const Matmul& matmul, Range rows) {
    const Packed packed(matmul);
    const MatrixPiece& piece = *matmul.piece;
    const int64_t bits = piece.bits();
    const int64_t tokens = matmul.input.rows;
    const int64_t block_rows = tokens <= kMaxStreamedTokens ? kPanelRows : kTaskRows;
    HWY_ALIGN std::array<Sums, kTaskRows / kPanelRows * kMaxMatmulTokens> sums;
    std::fill_n(sums.begin(), block_rows / kPanelRows * tokens, Sums());
    Panel panel;
    for (int64_t first = rows.begin; first < rows.end; first += block_rows) {
      const Range block = {first, std::min(first + block_rows, rows.end)};
      for (int64_t chunk = 0; chunk < packed.chunk_count(); ++chunk) {
        const Range columns = packed.columns_of(chunk);
        if (columns.empty()) continue;
        for (int64_t row = block.begin; row < block.end; row += kPanelRows) {
          const StoredRows stored = stored_rows(piece, bits, row, columns);
          Prefetcher prefetcher(coming_after(stored, (columns.begin * bits) >> 3, block, row));
          prefetch_scales<kPanelRows>(piece, row + block_rows, columns);
          decode(matmul, {row, std::min(row + kPanelRows, block.end)}, columns, stored, panel);
          multiply_panel(panel, packed, chunk, columns.size(), prefetcher,
                         &sums[(row - block.begin) / kPanelRows * tokens]);
          prefetcher.fetch_rows(kPanelRows);
        }
      }
      store(matmul, block, sums.data());
    }
  }
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
