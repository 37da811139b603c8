// Reads the scales and zero points of integer and FP8 weights. Included once per instruction set.
#if defined(SHOAL_SIMD_SPANS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_SPANS_INL_H
#undef SHOAL_SIMD_SPANS_INL_H
#else
#define SHOAL_SIMD_SPANS_INL_H
#endif

#include <bit>

#include "device/cpu/simd/common-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// A float for each of some rows.
template <int64_t kRows>
using RowFloats = std::array<float, kRows>;

// The most spans that a kernel asks for at once.
inline constexpr int64_t kMaxChunkSpans = 16;

// It reads no nested scales.
class SpanReader {
 public:
  explicit HWY_INLINE SpanReader(const MatrixPiece& piece)
      : blocks_(piece.block_scales()),
        bits_(std::countr_zero<uint64_t>(blocks_.span)),
        phase_(blocks_.phase),
        per_row_(index_of(piece.width - 1) + 1) {}

  HWY_INLINE bool has_zero_points() const { return blocks_.zero_points.size() > 0; }
  HWY_INLINE int64_t index_of(int64_t column) const { return (phase_ + column) >> bits_; }
  HWY_INLINE int64_t end_of(int64_t index) const { return ((index + 1) << bits_) - phase_; }
  HWY_INLINE Range spans_of(Range columns) const {
    return {index_of(columns.begin), index_of(columns.end - 1) + 1};
  }

  // These two fill lanes `lane` to `lane + 3` of an element for each span, and of up to three more.
  template <size_t kRows>
  HWY_INLINE void read_scales(const std::array<int64_t, 4>& rows, Range spans, int64_t lane,
                              std::array<float, kRows>* scales) const {
    visit_dtype(blocks_.scale_dtype, [&]<typename T>(T /*type*/) HWY_ATTR
                __attribute__((always_inline)) { read<T>(blocks_.scales, rows, spans, lane, scales); });
  }
  template <size_t kRows>
  HWY_INLINE void read_zero_points(const std::array<int64_t, 4>& rows, Range spans, int64_t lane,
                                   std::array<float, kRows>* zero_points) const {
    if (has_zero_points()) {
      read<int8_t>(blocks_.zero_points, rows, spans, lane, zero_points);
    } else {
      for (int64_t i = 0; i < spans.size(); ++i) hn::StoreU(hn::Zero(kFour), kFour, &zero_points[i][lane]);
    }
  }

 private:
  using FourFloats = hn::FixedTag<float, 4>;
  static constexpr FourFloats kFour = {};

  template <typename T>
  static HWY_INLINE hn::Vec<FourFloats> load_four(const T* stored) {
    const auto loaded = hn::LoadU(hn::Rebind<T, FourFloats>(), stored);
    if constexpr (std::is_same_v<T, float>) {
      return loaded;
    } else if constexpr (std::is_same_v<T, int8_t>) {
      return hn::ConvertTo(kFour, hn::PromoteTo(hn::RebindToSigned<FourFloats>(), loaded));
    } else {
      return hn::PromoteTo(kFour, loaded);
    }
  }

  template <typename T>
  static HWY_NOINLINE hn::Vec<FourFloats> load_last(const T* stored, const T* end) {
    std::array<T, 4> padded = {};
    std::copy(stored, end, padded.begin());
    return load_four(padded.data());
  }

  template <typename T, size_t kRows>
  HWY_INLINE void read(const Memory& memory, const std::array<int64_t, 4>& rows, Range spans, int64_t lane,
                       std::array<float, kRows>* values) const {
    const T* end = memory.data<T>() + (memory.size() / int64_t{sizeof(T)});
    for (int64_t i = 0; i < spans.size(); i += 4) {
      std::array<hn::Vec<FourFloats>, 4> x;
      SHOAL_UNROLL
      for (size_t r = 0; r < 4; ++r) {
        const T* stored = memory.data<T>() + (rows[r] * per_row_) + spans.begin + i;
        __builtin_prefetch(stored + (2 * kCacheLineBytes / sizeof(T)));
        x[r] = HWY_LIKELY(end - stored >= 4) ? load_four(stored) : load_last(stored, end);
      }
      // Two perfect shuffles transpose them.
      SHOAL_UNROLL
      for (int round = 0; round < 2; ++round) {
        x = {hn::InterleaveLower(kFour, x[0], x[2]), hn::InterleaveUpper(kFour, x[0], x[2]),
             hn::InterleaveLower(kFour, x[1], x[3]), hn::InterleaveUpper(kFour, x[1], x[3])};
      }
      SHOAL_UNROLL
      for (int64_t k = 0; k < 4; ++k) hn::StoreU(x[k], kFour, &values[i + k][lane]);
    }
  }

  const BlockScales& blocks_;
  int bits_;
  int64_t phase_;
  int64_t per_row_;
};

// Rows `lane` to `lane + 3` of some. If there are too few, the last is repeated.
HWY_INLINE std::array<int64_t, 4> four_of(Range rows, int64_t lane) {
  std::array<int64_t, 4> numbers;
  for (int64_t i = 0; i < 4; ++i) numbers[i] = std::min(rows.begin + lane + i, rows.end - 1);
  return numbers;
}

// The scales and zero points that some rows have in some columns.
template <int64_t kRows>
struct ChunkSpans {
  HWY_INLINE void read(const SpanReader& reader, const std::array<int64_t, 4>& rows, Range columns,
                       int64_t lane) {
    spans = reader.spans_of(columns);
    reader.read_scales(rows, spans, lane, scales.data());
    reader.read_zero_points(rows, spans, lane, zero_points.data());
  }
  HWY_INLINE void read(const SpanReader& reader, Range rows, Range columns) {
    _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < kRows; lane += 4)
        read(reader, four_of(rows, lane), columns, lane);
  }

  Range spans;
  std::array<RowFloats<kRows>, kMaxChunkSpans> scales;
  std::array<RowFloats<kRows>, kMaxChunkSpans> zero_points;
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
