#pragma once

#include <array>

#include "device/cuda/kernels/packs.cuh"

// Reading a TiledMatrix. Each function gives a lane its own part of a tile, as tiles.h lays it out.

namespace shoal::cuda {

inline constexpr int kGroupTokens = 8;  // of one tensor-core matmul

// sm_80 has only the fused form, here with factors of 1.
__device__ inline uint32_t add_bf16_pairs(uint32_t a, uint32_t b) { return fma_bf16_pairs(a, 0x3F803F80, b); }

// The next block's codes are kWarpLanes further on.
__device__ inline const uint4* codes_at(const TiledMatrix& matrix, int tile, int block,
                                        int lane = lane_index()) {
  return static_cast<const uint4*>(matrix.codes) + ((((tile * matrix.blocks) + block) * kWarpLanes) + lane);
}

// What a fused kernel is compiled for.
template <ScaleForm kScaleForm, int kValuesOfBlock = kBlockValues, int kSpansOfBlock = 1>
struct Form {
  static constexpr ScaleForm kScales = kScaleForm;
  static constexpr int kValues = kValuesOfBlock;
  static constexpr int kSpans = kSpansOfBlock;
  static constexpr int kPacks = kValues / kPackValues;
  static constexpr int kFragments = kValues / 16;
  static constexpr bool kHasBytes = kValues < kBlockValues;
  static constexpr bool kHasZeroPoints = kScales == ScaleForm::grouped;
};

// Calls `visit` with the Form of a matrix that can be fused.
template <typename Visit>
void visit_form(const TiledMatrix& matrix, const Visit& visit) {
  if (matrix.form == ScaleForm::plain) {
    visit(Form<ScaleForm::plain>());
  } else if (matrix.form == ScaleForm::nested) {
    visit(Form<ScaleForm::nested>());
  } else if (matrix.has_bytes()) {
    visit(Form<ScaleForm::grouped, kBlockValues / 2>());
  } else if (matrix.has_half_spans()) {
    visit(Form<ScaleForm::grouped, kBlockValues, 2>());
  } else {
    visit(Form<ScaleForm::grouped>());
  }
}

__device__ inline int span_at(const TiledMatrix& matrix, int column) {
  return (matrix.phase + column) >> matrix.span_shift;
}

// Among a row's, the number of one of a block's spans.
template <typename Form>
__device__ int span_at(const TiledMatrix& matrix, int block, int span) {
  if constexpr (Form::kScales != ScaleForm::grouped || Form::kSpans > 1) return (block * Form::kSpans) + span;
  return span_at(matrix, block * Form::kValues);
}

// A scale each of rows g and g + 8, as loaded. Decoding is a step of its own, so that loads can run ahead.
struct StoredScales {
  float2 values;   // the scales, those of their groups if nested, or twice the word of two 16-bit ones
  uint32_t bytes;  // nested codes or zero points, of two quads; widening half at once would wait for the load
};

// Where they lie.
struct ScalePlaces {
  int pair;        // in `scales`
  uint32_t upper;  // these two in `group_scales`
  uint32_t lower;
};

__device__ inline ScalePlaces scale_places(const TiledMatrix& matrix, const TileHeader& header, int tile,
                                           int index, int g) {
  const uint32_t upper = header.first_index + (g * header.row_step) + index;
  const uint32_t lower = upper + (kHalfTile * header.row_step);
  return {(((tile * matrix.spans) + index) * kHalfTile) + g, upper >> matrix.group_shift,
          lower >> matrix.group_shift};
}

// In a hot loop `form` must be a constant. A branch makes the compiler wait for all loads in flight.
__device__ inline StoredScales load_scales(const TiledMatrix& matrix, ScaleForm form,
                                           const TileHeader& header, int tile, int index,
                                           int g = quad_index()) {
  const ScalePlaces places = scale_places(matrix, header, tile, index, g);
  if (form == ScaleForm::plain) return {__ldg(static_cast<const float2*>(matrix.scales) + places.pair), 0};
  if (form == ScaleForm::nested) {
    return {{__ldg(matrix.group_scales + places.upper), __ldg(matrix.group_scales + places.lower)},
            __ldg(static_cast<const uint32_t*>(matrix.scales) + (places.pair >> 1))};
  }
  const int is_wide = matrix.scale_dtype == DType::f32 ? 1 : 0;
  const float* words = static_cast<const float*>(matrix.scales) + (places.pair << is_wide);
  return {{__ldg(words), __ldg(words + is_wide)},
          __ldg(static_cast<const uint32_t*>(matrix.zero_points) + (places.pair >> 1))};
}

// Of rows g and g + 8.
struct RowScales {
  float2 scales;
  float2 zero_points;
};

// `book` may be a copy in shared memory. A nested product is rounded on its own, as bitsandbytes does.
__device__ inline RowScales decode_scales(const TiledMatrix& matrix, ScaleForm form, const CodeBook& book,
                                          float offset, const StoredScales& stored, int g = quad_index()) {
  if (form == ScaleForm::plain) return {stored.values, {}};
  const uint32_t bytes = stored.bytes >> ((g & 1) * 16);
  if (form == ScaleForm::nested) {
    return {{__fmul_rn(book.bytes[bytes & 0xFF], stored.values.x) + offset,
             __fmul_rn(book.bytes[(bytes >> 8) & 0xFF], stored.values.y) + offset},
            {}};
  }
  const uint32_t pair = __float_as_uint(stored.values.x);
  const float2 widened = {widen(matrix.scale_dtype, pair), widen(matrix.scale_dtype, pair >> 16)};
  const uint32_t zero_points = bytes & matrix.zero_point_mask;
  return {matrix.scale_dtype == DType::f32 ? stored.values : widened,
          {static_cast<float>(static_cast<int8_t>(zero_points)),
           static_cast<float>(static_cast<int8_t>(zero_points >> 8))}};
}

inline constexpr int kHalfBlock = kBlockValues / 2;

// A lane's eight levels of one row, from half of a block of 4-bit codes or from a block of 8-bit ones.
__device__ inline Pack<kPackValues> levels_of(const CodeBook& book, bool has_bytes, uint32_t first,
                                              uint32_t second, int half) {
  Pack<kPackValues> levels = {};
#pragma unroll
  for (int i = 0; i < kPackValues; ++i) {
    // The first of two 4-bit codes is in a byte's high nibble.
    levels[i] = has_bytes ? book.bytes[((i < 4 ? first : second) >> (8 * (i % 4))) & 0xFF]
                          : book.codebook[((half == 0 ? first : second) >> (4 * (i ^ 1))) & 15];
  }
  return levels;
}

// For any thread, and slow: the pack of a row's stored values that holds this column.
__device__ inline Pack<kPackValues> pack_at(const TiledMatrix& matrix, int tile, int row, int column) {
  const int g = row % kHalfTile;
  const uint4 codes =
      *codes_at(matrix, tile, column / matrix.block_values, (4 * g) + (column % kHalfBlock / kPackValues));
  const TileHeader& header = matrix.headers[tile];
  const auto [scales, zero_points] =
      decode_scales(matrix, matrix.form, *matrix.book, header.offset,
                    load_scales(matrix, matrix.form, header, tile, span_at(matrix, column), g), g);
  const bool is_upper = row == g;
  Pack<kPackValues> values = levels_of(*matrix.book, matrix.has_bytes(), is_upper ? codes.x : codes.z,
                                       is_upper ? codes.y : codes.w, column / kHalfBlock % 2);
#pragma unroll
  for (float& value : values) {
    value = is_upper ? (value - zero_points.x) * scales.x : (value - zero_points.y) * scales.y;
  }
  return values;
}

// Called by the whole block, with a barrier to follow.
__device__ inline void copy_book(const CodeBook& book, CodeBook& shared) {
  for (int i = thread_index(); i < static_cast<int>(book.bytes.size()); i += thread_count()) {
    shared.bytes[i] = book.bytes[i];
    if (i < static_cast<int>(book.codebook.size())) shared.codebook[i] = book.codebook[i];
  }
}

// A block of 16 rows, unscaled, as the left factors of tensor-core matmuls.
template <typename Form>
using BlockFragments = std::array<uint4, Form::kFragments>;

// A lane's inputs of one block, at the same places as its codes.
template <typename Form>
using BlockInputs = std::array<uint4, Form::kFragments / 2>;

// `packs` is the lane's first.
template <typename Form>
__device__ BlockInputs<Form> load_block_inputs(const uint4* packs) {
  if constexpr (Form::kHasBytes) {
    return {packs[0]};
  } else {
    return {packs[0], packs[4]};
  }
}

// Turns a byte of codes into its bfloat16 levels by one load from shared memory. Each lane has a copy of the
// table in a bank of its own, so that no loads collide.
template <typename Form>
class LevelTable {
 public:
  // Called by the whole block, with a barrier to follow.
  __device__ void fill(const CodeBook& book) {
    constexpr int kStoresPerEntry = kWarpLanes / 4;
    for (int i = thread_index(); i < kEntries * kStoresPerEntry; i += thread_count()) {
      const int byte = i / kStoresPerEntry;
      const uint32_t levels = Form::kHasBytes ? pack_bf16(book.bytes[byte], 0)
                                              : pack_bf16(book.codebook[byte >> 4], book.codebook[byte & 15]);
      words_[i] = {levels, levels, levels, levels};
    }
  }

  __device__ BlockFragments<Form> decode(const uint4& codes) const {
    if constexpr (Form::kHasBytes) {
      return {fragment(codes.x, codes.z, 0), fragment(codes.y, codes.w, 0)};
    } else {
      return {fragment(codes.x, codes.z, 0), fragment(codes.x, codes.z, 2), fragment(codes.y, codes.w, 0),
              fragment(codes.y, codes.w, 2)};
    }
  }

 private:
  static constexpr int kEntries = 256;
  static constexpr uint32_t kEntryBytes = kWarpLanes * sizeof(uint32_t);

  __device__ uint32_t look_up(uint32_t word, int byte) const {
    const uint32_t bank = shared_address(words_.data()) + (lane_index() * uint32_t{sizeof(uint32_t)});
    // One dot product of bytes picks the code, scales it to an entry and adds the bank.
    return load_shared(__dp4a(word, kEntryBytes << (8 * byte), bank));
  }
  __device__ uint32_t pair_at(uint32_t word, int index) const {
    if constexpr (Form::kHasBytes) return look_up(word, 2 * index) + (look_up(word, (2 * index) + 1) << 16);
    return look_up(word, index);
  }
  __device__ uint4 fragment(uint32_t upper, uint32_t lower, int pair) const {
    return {pair_at(upper, pair), pair_at(lower, pair), pair_at(upper, pair + 1), pair_at(lower, pair + 1)};
  }

  std::array<uint4, size_t{kEntries} * kEntryBytes / sizeof(uint4)> words_;
};

// The unscaled sums of one span of a block: 16 rows by the inputs of the 8 quads.
template <typename Form>
__device__ float4 multiply_span(const BlockFragments<Form>& weights, const BlockInputs<Form>& inputs,
                                int span) {
  constexpr int kSpanPacks = Form::kFragments / 2 / Form::kSpans;
  float4 sums = {};
#pragma unroll
  for (int i = 0; i < kSpanPacks; ++i) {
    const size_t pack = (span * kSpanPacks) + i;
    multiply_add(weights[2 * pack], {inputs[pack].x, inputs[pack].y}, sums);
    multiply_add(weights[(2 * pack) + 1], {inputs[pack].z, inputs[pack].w}, sums);
  }
  return sums;
}

// Writes a finished sum for a row of a tile, unless that is padding.
template <typename Total>
__device__ void store_output(const Epilogue& epilogue, const TileHeader& header, int row, int token,
                             Total sum) {
  if (row < header.rows) store_sum(epilogue.output, token, header.output_of(row), epilogue.bias, sum);
}

__device__ inline float gated(const Gate& form, float value, float gate) {
  gate = form.clamp.of_gate(gate);
  const float exponent = -kLog2OfE * gate * (form.slope + (form.cubic * gate * gate));
  return form.clamp.of_value(value) * __fdividef(gate, 1 + quick_exp2(exponent));
}

// As store_output, for the first tile of a pair, with the second's sum as the gate.
__device__ inline void store_gated(const Epilogue& epilogue, const TileHeader& header, int row, int token,
                                   float value, float gate) {
  if (row >= header.rows) return;
  const int column = header.output_of(row);
  if (epilogue.bias != nullptr) {
    value += epilogue.bias[column];
    gate += epilogue.bias[column + (epilogue.output.cols / 2)];
  }
  store(epilogue.output, token, column, gated(epilogue.gate, value, gate));
}

}  // namespace shoal::cuda
