#pragma once

#include "device/cuda/kernels/decode.cuh"

// The two ways in which multiply_few brings a warp its weights, a stage at a time. A feed's `fetch` starts to
// load a stage, kDepth - 1 stages ahead of its `take`.

namespace shoal::cuda {

inline constexpr int kFewWarps = 8;
inline constexpr int kFewThreads = kFewWarps * kWarpLanes;
// With these two, a quad's four lanes have one pair of scales each to fetch for a stage.
inline constexpr int kWarpTiles = 2;
inline constexpr int kStageBlocks = 2;

template <typename Form>
struct StageWeights {
  std::array<std::array<uint4, kStageBlocks>, kWarpTiles> codes;
  std::array<StoredScales, Form::kSpans> scales;  // of tile t / 2 and block t % 2
};

// A lane's share of its warp's tiles.
struct WarpTiles {
  __device__ WarpTiles(const TiledMatrix& whole, int row_block)
      : matrix(whole),
        first(((row_block * kFewWarps) + warp_index()) * kWarpTiles),
        scaled_tile(tile_at(index_in_quad() / kStageBlocks)),
        header(matrix.headers[scaled_tile]) {}

  // A warp past the end repeats the last tile, since the barriers need it.
  __device__ int tile_at(int index) const { return std::min(first + index, matrix.tiles - 1); }
  __device__ const uint4* codes(int stage, int tile, int block) const {
    return codes_at(matrix, tile_at(tile), stage * kStageBlocks) + (block * int64_t{kWarpLanes});
  }
  __device__ int scaled_block(int stage) const {
    return std::min((stage * kStageBlocks) + (index_in_quad() % kStageBlocks), matrix.blocks - 1);
  }

  const TiledMatrix& matrix;
  int first;
  int scaled_tile;
  TileHeader header;  // of that
};

// From memory straight to registers.
template <typename MatrixForm>
class RegisterFeed {
 public:
  using Form = MatrixForm;
  static constexpr int kDepth = 2;
  struct Shared {};

  __device__ static ScaleForm scale_form(const TiledMatrix& /*matrix*/) { return Form::kScales; }

  __device__ void fetch(const WarpTiles& tiles, int stage, Shared& /*shared*/) {
#pragma unroll
    for (int i = 0; i < kWarpTiles * kStageBlocks; ++i) {
      next_.codes[i / kStageBlocks][i % kStageBlocks] =
          load_once(tiles.codes(stage, i / kStageBlocks, i % kStageBlocks));
    }
#pragma unroll
    for (int span = 0; span < Form::kSpans; ++span) {
      next_.scales[span] = load_scales(tiles.matrix, Form::kScales, tiles.header, tiles.scaled_tile,
                                       span_at<Form>(tiles.matrix, tiles.scaled_block(stage), span));
    }
  }
  __device__ StageWeights<Form> take(int /*stage*/, const Shared& /*shared*/) const { return next_; }

 private:
  StageWeights<Form> next_ = {};
};

// Through a ring in shared memory, which keeps twice as much in flight. A thread reads only what it copied.
// It takes plain and nested scales.
struct PipelinedFeed {
  using Form = cuda::Form<ScaleForm::nested>;
  static constexpr int kDepth = 3;
  struct Slot {
    std::array<std::array<uint4, kFewThreads>, size_t{kWarpTiles} * kStageBlocks> codes;
    std::array<std::array<uint32_t, kFewThreads>, 3>
        scales;  // two floats, and the word that holds the nested codes
  };
  using Shared = std::array<Slot, kDepth>;

  __device__ static bool is_nested(const TiledMatrix& matrix) { return matrix.form == ScaleForm::nested; }
  __device__ static ScaleForm scale_form(const TiledMatrix& matrix) {
    return is_nested(matrix) ? ScaleForm::nested : ScaleForm::plain;
  }

  __device__ static void fetch(const WarpTiles& tiles, int stage, Shared& shared) {
    Slot& slot = shared[stage % kDepth];
#pragma unroll
    for (int i = 0; i < kWarpTiles * kStageBlocks; ++i) {
      start_copy(&slot.codes[i][thread_index()], tiles.codes(stage, i / kStageBlocks, i % kStageBlocks),
                 true);
    }
    const TiledMatrix& matrix = tiles.matrix;
    const ScalePlaces places =
        scale_places(matrix, tiles.header, tiles.scaled_tile, tiles.scaled_block(stage), quad_index());
    const auto* words = static_cast<const float*>(matrix.scales);
    const float* plain = words + (2 * int64_t{places.pair});
    start_word_copy(&slot.scales[0][thread_index()],
                    is_nested(matrix) ? matrix.group_scales + places.upper : plain);
    start_word_copy(&slot.scales[1][thread_index()],
                    is_nested(matrix) ? matrix.group_scales + places.lower : plain + 1);
    if (is_nested(matrix)) start_word_copy(&slot.scales[2][thread_index()], words + (places.pair / 2));
  }

  __device__ static StageWeights<Form> take(int stage, const Shared& shared) {
    const Slot& slot = shared[stage % kDepth];
    const int own = thread_index();
    const StoredScales scales = {{__uint_as_float(slot.scales[0][own]), __uint_as_float(slot.scales[1][own])},
                                 slot.scales[2][own]};
    return {{{{slot.codes[0][own], slot.codes[1][own]}, {slot.codes[2][own], slot.codes[3][own]}}}, {scales}};
  }
};

}  // namespace shoal::cuda
