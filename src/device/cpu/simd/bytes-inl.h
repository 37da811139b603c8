// What the kernels share that multiply 4-bit weights as 8-bit levels. Included once per instruction set.
#if defined(SHOAL_SIMD_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_BYTES_INL_H
#undef SHOAL_SIMD_BYTES_INL_H
#else
#define SHOAL_SIMD_BYTES_INL_H
#endif

#include "device/cpu/simd/panel_matmul-inl.h"
#include "device/cpu/simd/products-inl.h"
#include "device/cpu/simd/wide_scales-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// x86 multiplies unsigned bytes by signed ones, so levels are raised by this. A sum starts at the excess's
// negative.
inline constexpr int kLevelOffset = HWY_ARCH_X86 ? 128 : 0;
// A correction is the sum of the activations, times minus two to the power of this.
inline constexpr int kCorrectionShift = 7;

inline constexpr int64_t kByteChunkValues = 512;
// A block is two groups, each as long as the shortest span of a scale.
inline constexpr int64_t kGroupValues = kBlockValues / 2;
// A 32-bit word of codes has eight inputs. Its high nibbles become a word of the even ones' levels, and its
// low nibbles a word of the odd ones'.
inline constexpr int64_t kGroupWords = kGroupValues / 8;
inline constexpr int64_t kBlockWords = 2 * kGroupWords;

// Activations as signed bytes, in the order of the levels: [odd][word].
template <int64_t kWords>
using ByteWords = Grid<int32_t, 2, kWords>;

template <typename Tag>
class LevelTable {
 public:
  explicit HWY_INLINE LevelTable(const ByteCodebook& codebook)
      : table_(hn::Add(hn::LoadDup128(kBytes, reinterpret_cast<const uint8_t*>(codebook.integers.data())),
                       hn::Set(kBytes, kLevelOffset))) {}

  HWY_INLINE hn::Vec<Tag> even(hn::Vec<Tag> codes) const { return odd(hn::ShiftRight<4>(codes)); }
  HWY_INLINE hn::Vec<Tag> odd(hn::Vec<Tag> codes) const {
    const auto nibbles = hn::And(hn::BitCast(kBytes, codes), hn::Set(kBytes, 15));
    return hn::BitCast(Tag(), hn::TableLookupBytes(table_, nibbles));
  }

 private:
  using ByteTag = hn::Repartition<uint8_t, Tag>;
  static constexpr ByteTag kBytes = {};

  hn::Vec<ByteTag> table_;
};

// Each of some rows' scales, for each span of a chunk.
template <size_t kRows>
using ChunkScales = std::array<RowFloats<kRows>, kByteChunkValues / kGroupValues>;

// A row's zero point goes into its levels.
template <size_t kRows, typename Use>
HWY_INLINE void read_integer_chunk(const MatrixPiece& piece, Range rows, Range columns,
                                   ChunkScales<kRows>& scales, const Use& use) {
  const SpanReader reader(piece);
  const int64_t span = span_of(piece.block_scales().span);
  ChunkSpans<kRows> chunk;
  chunk.read(reader, rows, columns);
  const auto index_of = [&](int64_t column) {
    return reader.index_of(columns.begin + column) - chunk.spans.begin;
  };
  for (int64_t i = 0; i * span < columns.size(); ++i) scales[i] = chunk.scales[index_of(i * span)];
  const hn::Repartition<uint8_t, IntTag> bytes;
  for (int64_t v = 0; v < int64_t{kRows} / kLanes; ++v) {
    // The level of code 0, in each byte. The transposition may go past the chunk's last.
    std::array<Ints, kByteChunkValues / kGroupValues> lowest;
    for (int64_t group = 0; group < std::ssize(lowest); ++group) {
      const int64_t index = std::min(index_of(group * kGroupValues), chunk.spans.size() - 1);
      const Ints zero_points = hn::ConvertTo(kInts, load_floats(&chunk.zero_points[index][v * kLanes]));
      const Ints level =
          hn::And(hn::Sub(hn::Set(kInts, kLevelOffset - 8), zero_points), hn::Set(kInts, 0xFF));
      lowest[group] = hn::Mul(level, hn::Set(kInts, 0x01010101));
    }
    use(v, [&](int64_t group, Ints codes) HWY_ATTR {
      const auto raised = [&](Ints nibbles) HWY_ATTR {
        return hn::BitCast(kInts, hn::Add(hn::And(hn::BitCast(bytes, nibbles), hn::Set(bytes, 15)),
                                          hn::BitCast(bytes, lowest[group])));
      };
      return std::array{raised(hn::ShiftRight<4>(codes)), raised(codes)};
    });
  }
}

// Fills `scales`, and calls use(v, levels_of) for each vector of the rows. levels_of(group, codes) turns a
// word of each of its rows into their even and their odd levels.
template <size_t kRows, typename Use>
HWY_INLINE void read_chunk(const Matmul& matmul, Range rows, Range columns, ChunkScales<kRows>& scales,
                           const Use& use) {
  if (matmul.piece->block_scales().codes == CodeType::int4) {
    read_integer_chunk(*matmul.piece, rows, columns, scales, use);
    return;
  }
  read_row_vectors(*matmul.piece, rows, columns, scales.data());
  const LevelTable<IntTag> table(*matmul.byte_codebook);
  for (int64_t v = 0; v < int64_t{kRows} / kLanes; ++v) {
    use(v, [&](int64_t /*group*/, Ints codes)
               HWY_ATTR { return std::array{table.even(codes), table.odd(codes)}; });
  }
}

struct LevelPanel {
  HWY_INLINE void decode(const Matmul& matmul, Range rows, Range columns, StoredRows stored) {
    span = span_of(matmul.piece->block_scales().span);
    read_chunk(matmul, rows, columns, scales, [&](int64_t v, const auto& levels_of) HWY_ATTR {
      for_each_word(stored, v, [&](int64_t word, Ints codes) HWY_ATTR {
        const auto [even, odd] = levels_of(word >> 2, codes);
        levels[word][0].store(v, even);
        levels[word][1].store(v, odd);
      });
    });
  }

  Grid<Column<int32_t>, kByteChunkValues / 8, 2> levels;  // [word][odd]
  ChunkScales<kPanelRows> scales;
  int64_t span;
};

HWY_INLINE void add_scaled(const std::array<Ints, kRowVectors>& integers, const RowFloats<kPanelRows>& scales,
                           float step, Column<float>& sums) {
  SHOAL_UNROLL
  for (int64_t v = 0; v < kRowVectors; ++v) {
    sums.store(v, add_scaled(kFloats, integers[v], load_floats(&scales[v * kLanes]), step, sums.load(v)));
  }
}

using FourTag = hn::CappedTag<float, kGroupValues / 4>;
using FourIntTag = hn::RebindToSigned<FourTag>;
inline constexpr FourTag kFours;
inline constexpr FourIntTag kFourInts;
inline constexpr int64_t kFourLanes = hn::MaxLanes(kFours);
// Lane i of the four vectors is a run of four inputs.
using Fours = std::array<hn::Vec<FourTag>, 4>;

HWY_INLINE Fours load_fours(const float* values) {
  Fours x;
  hn::LoadInterleaved4(kFours, values, x[0], x[1], x[2], x[3]);
  return x;
}

// A 16-bit half of a word for each run.
HWY_INLINE void store_halves(hn::Vec<FourIntTag> values, int32_t* words) {
  const hn::Rebind<int16_t, FourTag> halves;
  const hn::Repartition<int32_t, decltype(halves)> whole;
  hn::StoreU(hn::BitCast(whole, hn::DemoteTo(halves, values)), whole, words);
}

// Rounds x * factor into `bytes`, from word `first` on. Returns each run's sum.
template <typename Words>
HWY_INLINE hn::Vec<FourIntTag> round_fours(const Fours& x, hn::Vec<FourTag> factor, int64_t first,
                                           Words& bytes) {
  auto sum = hn::Zero(kFourInts);
  SHOAL_UNROLL
  for (size_t odd = 0; odd < 2; ++odd) {
    const auto low = hn::NearestInt(hn::Mul(x[odd], factor));
    const auto high = hn::NearestInt(hn::Mul(x[odd + 2], factor));
    store_halves(hn::Or(hn::ShiftLeft<8>(high), hn::And(low, hn::Set(kFourInts, 0xFF))), &bytes[odd][first]);
    sum = hn::Add(sum, hn::Add(low, high));
  }
  return sum;
}

// What undoes x86's kLevelOffset, for activations with these sums. The raised levels may take a total past 32
// bits on the way, which wrapping undoes too.
HWY_INLINE int32_t correction_for(hn::Vec<FourIntTag> sums) {
  return static_cast<int32_t>(-(int64_t{1} << kCorrectionShift) *
                              hn::GetLane(hn::SumOfLanes(kFourInts, sums)));
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
