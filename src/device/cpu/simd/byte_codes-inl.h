// 8-bit weights as floats. Included once per instruction set.
#if defined(SHOAL_SIMD_BYTE_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_BYTE_CODES_INL_H
#undef SHOAL_SIMD_BYTE_CODES_INL_H
#else
#define SHOAL_SIMD_BYTE_CODES_INL_H
#endif

#include "device/cpu/simd/spans-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Each of these two loads 2 * kLanes codes, and gives either half as (level + kOffset) / kStep.
class Int8Codes {
 public:
  static constexpr float kStep = 1;
  static constexpr float kOffset = 128;
  static constexpr float kInputScale = 1;

  HWY_INLINE void load(const uint8_t* codes) { codes_ = codes; }
  HWY_INLINE Floats half(int64_t index) const {
    const auto codes = hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), codes_ + (index * kLanes));
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), codes));
  }

 private:
  const uint8_t* codes_;
};

// By way of float16, as in level_of.
class E4m3Codes {
 public:
  static constexpr float kStep = 256;
  static constexpr float kOffset = 0;
  static constexpr float kInputScale = 1;

  HWY_INLINE void load(const uint8_t* codes) {
    const auto bytes = hn::LoadU(hn::Rebind<int8_t, Shorts>(), reinterpret_cast<const int8_t*>(codes));
    // Widening repeats the sign, which would become the exponent's first bit.
    bits_ = hn::And(hn::ShiftLeft<7>(hn::PromoteTo(Shorts(), bytes)), hn::Set(Shorts(), int16_t{~0x4000}));
  }
  HWY_INLINE Floats half(int64_t index) const {
    const hn::Half<Shorts> half;
    const auto bits = index == 0 ? hn::LowerHalf(half, bits_) : hn::UpperHalf(half, bits_);
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
  }

 private:
  using Shorts = hn::Repartition<int16_t, FloatTag>;

  hn::Vec<Shorts> bits_;
};

template <typename Visit>
HWY_INLINE void visit_byte_codes(const MatrixPiece& piece, const Visit& visit) {
  if (piece.block_scales().codes == CodeType::int8) {
    visit(std::type_identity<Int8Codes>());
  } else {
    visit(std::type_identity<E4m3Codes>());
  }
}

// Some whole blocks of a few rows as decode_row has them, one row after the other.
template <int64_t kRows>
HWY_NOINLINE void widen_bytes(const MatrixPiece& piece, Range rows, Range columns,
                              float* HWY_RESTRICT values) {
  const SpanReader reader(piece);
  ChunkSpans<kRows> chunk;
  chunk.read(reader, rows, columns);
  visit_byte_codes(piece, [&]<typename Codes>(std::type_identity<Codes> /*type*/) HWY_ATTR {
    for (int64_t r = 0; r < kRows; ++r) {
      const uint8_t* stored =
          piece.values.data<uint8_t>() + (std::min(rows.begin + r, rows.end - 1) * piece.width);
      for (int64_t i = 0, column = columns.begin; i < chunk.spans.size(); ++i) {
        const Floats scale = hn::Set(kFloats, Codes::kStep * chunk.scales[i][r]);
        const Floats offset = hn::Set(kFloats, Codes::kOffset + chunk.zero_points[i][r]);
        const auto scaled = [&](Floats stored_levels) HWY_ATTR {
          return hn::Mul(Codes::kOffset != 0 ? hn::Sub(stored_levels, offset) : stored_levels, scale);
        };
        const int64_t end = std::min(reader.end_of(chunk.spans.begin + i), columns.end);
        for (Codes codes; column < end; column += 2 * kLanes, values += 2 * kLanes) {
          codes.load(stored + column);
          hn::StoreU(scaled(codes.half(0)), kFloats, values);
          hn::StoreU(scaled(codes.half(1)), kFloats, values + kLanes);
        }
      }
    }
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
