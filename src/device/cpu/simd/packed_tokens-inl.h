// How the inputs of a matrix multiplication are cut into chunks, and its tokens into tiles. Included once per
// instruction set.
//
// An `Arithmetic` says what is in one chunk of one tile:
//   kChunkValues, kTileTokens
//   tile_bytes(values, tokens)                  the room that it needs
//   pack(matmul, values, count, place, tile)    adds a token to it; tokens come in order
#if defined(SHOAL_SIMD_PACKED_TOKENS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_PACKED_TOKENS_INL_H
#undef SHOAL_SIMD_PACKED_TOKENS_INL_H
#else
#define SHOAL_SIMD_PACKED_TOKENS_INL_H
#endif

#include "device/cpu/simd/common-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Of a token in its tile.
struct TilePlace {
  int64_t index = 0;
  int64_t tokens = 0;
};

// The tiles lie as [chunk][tile]. No chunk crosses a segment, and a block that two segments share is in
// a chunk of each.
template <typename Arithmetic>
class PackedTokens {
 public:
  explicit HWY_INLINE PackedTokens(const Matmul& matmul)
      : matmul_(matmul),
        alignment_(matmul.piece->quantized ? kBlockValues : 1),
        tile_count_(ceil_div(matmul.input.rows, kTileTokens)),
        least_tokens_(matmul.input.rows / tile_count_),
        segment_chunks_(ceil_div(widest_segment(), kChunkValues)),
        tile_bytes_(round_up(Arithmetic::tile_bytes(std::min(widest_segment(), kChunkValues),
                                                    std::min(matmul.input.rows, kTileTokens)),
                             kCacheLineBytes)) {}

  static Packing packing(const Matmul& matmul) {
    const PackedTokens packed(matmul);
    const int64_t tiles = packed.chunk_count() * packed.tile_count_;
    return {.bytes = tiles * packed.tile_bytes_, .tasks = tiles};
  }
  static void pack(const Matmul& matmul, int64_t task) {
    const PackedTokens packed(matmul);
    packed.pack_tile(task % packed.chunk_count(), task / packed.chunk_count());
  }

  HWY_INLINE int64_t chunk_count() const { return matmul_.segment_count * segment_chunks_; }
  HWY_INLINE int64_t tile_count() const { return tile_count_; }
  HWY_INLINE std::byte* tile(int64_t chunk, int64_t index) const {
    return matmul_.packed + (((chunk * tile_count_) + index) * tile_bytes_);
  }
  // They are dealt evenly, since a tile of few tokens is slow.
  HWY_INLINE Range tokens_of(int64_t index) const {
    const int64_t larger_tiles = matmul_.input.rows - (least_tokens_ * tile_count_);
    const auto start = [&](int64_t tile) { return (tile * least_tokens_) + std::min(tile, larger_tiles); };
    return {start(index), start(index + 1)};
  }
  // In stored columns. May be empty.
  HWY_INLINE Range columns_of(int64_t chunk) const {
    if (!matmul_.is_exact()) return nth_run(chunk, kChunkValues, matmul_.piece->width);
    const Range segment = matmul_.segment(segment_of(chunk));
    const int64_t begin = segment.begin & -alignment_;
    const int64_t end = (segment.end + alignment_ - 1) & -alignment_;
    return nth_run(chunk - (segment_of(chunk) * segment_chunks_), kChunkValues, end - begin).shifted(begin);
  }

 private:
  static constexpr int64_t kChunkValues = Arithmetic::kChunkValues;
  static constexpr int64_t kTileTokens = Arithmetic::kTileTokens;

  HWY_INLINE int64_t widest_segment() const {
    if (!matmul_.is_exact()) return matmul_.piece->width;
    const bool is_aligned = matmul_.piece->lead % alignment_ == 0 && matmul_.segment_size % alignment_ == 0;
    return round_up(matmul_.segment_size, alignment_) + (is_aligned ? 0 : alignment_);
  }
  HWY_INLINE int64_t segment_of(int64_t chunk) const {
    return segment_chunks_ == 1 ? chunk : chunk / segment_chunks_;  // dividing is slow
  }

  HWY_INLINE void pack_tile(int64_t chunk, int64_t index) const {
    const Range columns = columns_of(chunk);
    if (columns.empty()) return;
    const Range segment = matmul_.segment(segment_of(chunk));
    const Range own = {std::max(columns.begin, segment.begin), std::min(columns.end, segment.end)};
    const Range tokens = tokens_of(index);
    std::array<float, kChunkValues> padded;
    if (own != columns) padded = {};
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const float* values = matmul_.input.row(token) + own.begin;
      if (own != columns) {
        std::copy_n(values, own.size(), &padded[own.begin - columns.begin]);
        values = padded.data();
      }
      Arithmetic::pack(matmul_, values, columns.size(), {token - tokens.begin, tokens.size()},
                       tile(chunk, index));
    }
  }

  const Matmul& matmul_;
  int64_t alignment_;
  int64_t tile_count_;
  int64_t least_tokens_;  // of a tile
  int64_t segment_chunks_;
  int64_t tile_bytes_;
};

// Adds a chunk's terms to exact sums.
template <size_t kRows>
HWY_INLINE void add_on_grid(const std::array<float, kRows>& terms, std::array<double, kRows>& sums) {
  const hn::CappedTag<double, kRows> doubles;
  const auto shift = hn::Set(doubles, kGridShift);
  SHOAL_UNROLL
  for (size_t row = 0; row < kRows; row += hn::MaxLanes(doubles)) {
    const auto wide = hn::PromoteTo(doubles, hn::LoadU(hn::Rebind<float, decltype(doubles)>(), &terms[row]));
    hn::StoreU(hn::Add(hn::LoadU(doubles, &sums[row]), hn::Sub(hn::Add(wide, shift), shift)), doubles,
               &sums[row]);
  }
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
