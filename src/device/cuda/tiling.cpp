#include "device/cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"

namespace shoal::cuda {
namespace {

// Where a tile comes from.
struct TileSource {
  // Padding repeats the last row.
  int64_t row(int in_tile) const { return std::min(first_row + in_tile, piece->rows - 1); }

  const MatrixPiece* piece;
  int64_t first_row;
};

struct TileList {
  std::vector<TileSource> sources;
  std::vector<TileHeader> headers;
  std::vector<float> group_scales;  // of each piece in turn, as far as its tiles reach
};

CodeBook book_of(const BlockScales& blocks) {
  CodeBook book = {blocks.codebook};
  if (blocks.nested) {
    std::memcpy(book.bytes.data(), blocks.nested->codebook.data(), sizeof(book.bytes));
  } else if (bits_of(blocks.codes) == 8) {
    for (size_t code = 0; code < book.bytes.size(); ++code) {
      book.bytes[code] = level_of(blocks.codes, static_cast<uint8_t>(code));
    }
  }
  return book;
}

int64_t group_size_of(const BlockScales& blocks) { return blocks.nested ? blocks.nested->group_size : 0; }

// Returns the index of the piece's first scale among the groups of `all`.
int64_t append_groups(const MatrixPiece& piece, const NestedScales& nested, std::vector<float>& all) {
  const int64_t first_index =
      (std::ssize(all) * nested.group_size) + (nested.first_index % nested.group_size);
  const int64_t end_index = first_index + ((round_up(piece.rows, kTileRows) - 1) * nested.row_step) +
                            (piece.width / piece.block_scales().span);
  expect(end_index <= std::numeric_limits<uint32_t>::max(), "a matrix of under 2^32 scales");
  const std::span stored =
      std::span(nested.group_scales.data<float>(), nested.group_scales.size() / sizeof(float))
          .subspan(nested.first_index / nested.group_size);
  all.insert(all.end(), stored.begin(), stored.end());
  all.resize(ceil_div(end_index, nested.group_size));
  return first_index;
}

TileList list_tiles(std::span<const MatrixPiece> pieces) {
  TileList list;
  for (const MatrixPiece& piece : pieces) {
    const std::optional<NestedScales>& nested = piece.block_scales().nested;
    const int64_t first_index = nested ? append_groups(piece, *nested, list.group_scales) : 0;
    const int64_t row_step = nested ? nested->row_step : 0;
    for (int64_t row = 0; row < piece.rows; row += kTileRows) {
      list.sources.push_back({&piece, row});
      list.headers.push_back({.first_output = static_cast<int32_t>(piece.output_of(row)),
                              .output_step = static_cast<int32_t>(piece.output_step),
                              .rows = static_cast<int32_t>(std::min<int64_t>(piece.rows - row, kTileRows)),
                              .first_index = static_cast<uint32_t>(first_index + (row * row_step)),
                              .row_step = static_cast<uint32_t>(row_step),
                              .offset = nested ? nested->offset : 0});
    }
  }
  return list;
}

// Brings each tile of a gated MLP's values next to that of their gates. Any order suits other matrices.
bool pair_halves(TileList& list) {
  const size_t half = list.headers.size() / 2;
  int32_t outputs = 0;
  for (const TileHeader& header : list.headers) outputs += header.rows;
  const auto are_partners = [&](const TileHeader& first, const TileHeader& second) {
    return second.rows == first.rows && second.output_step == first.output_step &&
           second.first_output == first.first_output + (outputs / 2);
  };
  const std::span headers = list.headers;
  if (!std::ranges::equal(headers.first(half), headers.subspan(half), are_partners)) return false;
  const TileList unpaired = list;
  for (size_t tile = 0; tile < 2 * half; ++tile) {
    list.sources[tile] = unpaired.sources[(tile / 2) + (tile % 2 * half)];
    list.headers[tile] = unpaired.headers[(tile / 2) + (tile % 2 * half)];
  }
  return true;
}

// Half a block of one row.
using Words = uint32_t __attribute__((vector_size(16)));

std::array<Words, 4> transpose(const std::array<Words, 4>& rows) {
  const auto low = [](Words a, Words b) -> Words { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Words a, Words b) -> Words { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const std::array<Words, 4> mixed = {low(rows[0], rows[2]), low(rows[1], rows[3]), high(rows[0], rows[2]),
                                      high(rows[1], rows[3])};
  return {low(mixed[0], mixed[1]), high(mixed[0], mixed[1]), low(mixed[2], mixed[3]),
          high(mixed[2], mixed[3])};
}

// A quad's four lanes hold the transpose of its two rows' four half blocks.
void write_codes(const TileSource& source, std::byte* tile) {
  constexpr int64_t kRowBlockBytes = kBlockValues / 2;
  const int64_t blocks = source.piece->width / kBlockValues;
  for (int g = 0; g < kHalfTile; ++g) {
    const uint8_t* upper = source.piece->row_data(source.row(g));
    const uint8_t* lower = source.piece->row_data(source.row(g + kHalfTile));
    for (int64_t block = 0; block < blocks; ++block) {
      std::array<Words, 4> quad = {};
      std::memcpy(quad.data(), upper + (block * kRowBlockBytes), kRowBlockBytes);
      std::memcpy(&quad[2], lower + (block * kRowBlockBytes), kRowBlockBytes);
      quad = transpose(quad);
      std::memcpy(tile + (block * kTileBlockBytes) + (g * sizeof(quad)), quad.data(), sizeof(quad));
    }
  }
}

void write_byte_codes(const TileSource& source, std::byte* tile) {
  constexpr int64_t kLaneBytes = 8;  // of each of its rows
  for (int row = 0; row < kTileRows; ++row) {
    const uint8_t* stored = source.piece->row_data(source.row(row));
    std::byte* quad = tile + (int64_t{row % kHalfTile} * 4 * sizeof(Words)) + (row / kHalfTile * kLaneBytes);
    for (int64_t i = 0; i < source.piece->width / kLaneBytes; ++i) {
      std::memcpy(quad + (i / 4 * kTileBlockBytes) + (i % 4 * sizeof(Words)), stored + (i * kLaneBytes),
                  kLaneBytes);
    }
  }
}

// Scales or zero points, whose bits are T's.
template <typename T, Memory BlockScales::* kArray>
void write_spans(const TileSource& source, std::byte* tile) {
  const BlockScales& blocks = source.piece->block_scales();
  const int64_t per_row = blocks.spans_in(source.piece->width);
  for (int row = 0; row < kTileRows; ++row) {
    const T* stored = (blocks.*kArray).template data<T>() + (source.row(row) * per_row);
    T* column = reinterpret_cast<T*>(tile) + (2 * (row % kHalfTile)) + (row / kHalfTile);
    for (int64_t i = 0; i < per_row; ++i) column[i * kTileRows] = stored[i];
  }
}

auto scale_writer(int64_t bytes) {
  if (bytes == 1) return write_spans<uint8_t, &BlockScales::scales>;
  return bytes == 2 ? write_spans<uint16_t, &BlockScales::scales> : write_spans<float, &BlockScales::scales>;
}

// Without its addresses.
TiledMatrix form_of(const MatrixPiece& piece) {
  const BlockScales& blocks = piece.block_scales();
  const int64_t block_values = kBlockValues * 4 / piece.bits();
  const ScaleForm of_codebook = blocks.nested ? ScaleForm::nested : ScaleForm::plain;
  return {.blocks = static_cast<int>(piece.width / block_values),
          .block_values = static_cast<int>(block_values),
          .spans = static_cast<int>(blocks.spans_in(piece.width)),
          .span_shift = std::countr_zero<uint64_t>(blocks.span),
          .phase = static_cast<int>(blocks.phase),
          .form = blocks.codes == CodeType::codebook4 ? of_codebook : ScaleForm::grouped,
          .scale_dtype = blocks.scale_dtype,
          .zero_point_mask = blocks.zero_points.size() > 0 ? ~0U : 0,
          .lead = static_cast<int>(piece.lead)};
}

}  // namespace

bool can_tile_together(const MatrixPiece& a, const MatrixPiece& b) {
  const auto traits_of = [](const MatrixPiece& piece) {
    const BlockScales& blocks = piece.block_scales();
    // A level of NaN must equal itself.
    const auto book_bits = std::bit_cast<std::array<std::byte, sizeof(CodeBook)>>(book_of(blocks));
    return std::tuple(piece.lead, piece.width, blocks.codes, blocks.span, blocks.phase, blocks.scale_dtype,
                      blocks.zero_points.size() > 0, group_size_of(blocks), book_bits);
  };
  return a.quantized && b.quantized && traits_of(a) == traits_of(b);
}

TiledMatrix upload_tiles(std::span<const MatrixPiece> pieces, const Uploader& uploader, Memory& memory) {
  const MatrixPiece& form = pieces.front();
  const BlockScales& blocks = form.block_scales();
  TileList list = list_tiles(pieces);
  TiledMatrix matrix = form_of(form);
  matrix.has_paired_tiles = pair_halves(list);
  const CodeBook book = book_of(blocks);
  const int64_t tiles = std::ssize(list.sources);
  const int64_t tile_code_bytes = kTileRows * form.row_bytes();
  const int64_t tile_scale_bytes = int64_t{kTileRows} * matrix.spans * blocks.scale_bytes();
  const int64_t tile_zero_point_bytes = matrix.zero_point_mask != 0 ? kTileRows * matrix.spans : 0;
  // Kernels count in 32 bits.
  expect(tiles * tile_code_bytes < int64_t{16} << 30, "a quantized matrix of under 16 GiB");
  const std::array<std::byte, size_t{kSpareBlocks} * kTileBlockBytes> spare = {};
  const auto headers = std::as_bytes(std::span(list.headers));
  const auto group_scales = std::as_bytes(std::span(list.group_scales));
  memory = uploader.reservation.take((tiles * (tile_code_bytes + tile_scale_bytes + tile_zero_point_bytes)) +
                                     std::ssize(spare) + std::ssize(headers) + int64_t{sizeof(book)} +
                                     std::ssize(group_scales));

  // The sections follow each other in order of falling alignment.
  std::byte* next = memory.data();
  const auto append = [&](std::span<const std::byte> bytes) -> const void* {
    uploader.staging.upload(bytes, next);
    return std::exchange(next, next + bytes.size());
  };
  const auto append_tiles = [&](int64_t tile_bytes, auto write) -> const void* {
    uploader.staging.upload(tiles, tile_bytes, next, [&](Range run, std::byte* buffer) {
#pragma omp parallel for num_threads(uploader.threads)
      for (int64_t i = 0; i < run.size(); ++i) write(list.sources[run.begin + i], buffer + (i * tile_bytes));
    });
    return std::exchange(next, next + (tiles * tile_bytes));
  };
  matrix.tiles = static_cast<int>(tiles);
  matrix.codes = append_tiles(tile_code_bytes, matrix.has_bytes() ? write_byte_codes : write_codes);
  append(spare);
  matrix.scales = append_tiles(tile_scale_bytes, scale_writer(blocks.scale_bytes()));
  matrix.zero_points =
      tile_zero_point_bytes > 0
          ? append_tiles(tile_zero_point_bytes, write_spans<int8_t, &BlockScales::zero_points>)
          : matrix.scales;
  matrix.headers = static_cast<const TileHeader*>(append(headers));
  matrix.book = static_cast<const CodeBook*>(append(std::as_bytes(std::span(&book, 1))));
  matrix.group_scales = static_cast<const float*>(append(group_scales));
  if (blocks.nested) matrix.group_shift = std::countr_zero<uint64_t>(blocks.nested->group_size);
  return matrix;
}

}  // namespace shoal::cuda
