#include "device/cuda/weight.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace shoal::cuda {
namespace {

void convert(const std::byte* source, DType from, int64_t count, DType to, int threads,
             std::byte* destination) {
  constexpr int64_t kRunValues = 4096;
#pragma omp parallel for num_threads(threads)
  for (int64_t index = 0; index < ceil_div(count, kRunValues); ++index) {
    const Range run = nth_run(index, kRunValues, count);
    const std::byte* stored = source + (run.begin * size_of(from));
    std::byte* held = destination + (run.begin * size_of(to));
    if (from == to) {
      std::memcpy(held, stored, run.size() * size_of(to));
    } else {
      std::array<float, kRunValues> buffer = {};
      const std::span values = std::span(buffer).first(run.size());
      widen(from, stored, values);
      narrow(values, to, held);
    }
  }
}

DenseRows upload_dense(std::span<const MatrixPiece> pieces, DType dtype, const Uploader& uploader,
                       Memory& memory) {
  const int64_t first_output = pieces.front().first_output;
  const int64_t rows = pieces.back().first_output + pieces.back().rows - first_output;
  const int64_t width = pieces.front().width;
  memory = uploader.reservation.take(rows * width * size_of(dtype));
  const Tensor values = {memory.data(), rows, width, width, dtype};
  for (const MatrixPiece& piece : pieces) {
    expect(piece.output_step == 1, "dense rows in order");
    uploader.staging.upload(piece.rows * width, size_of(dtype),
                            values.address(piece.first_output - first_output, 0),
                            [&](Range run, std::byte* buffer) {
                              convert(piece.values.data() + (run.begin * size_of(piece.dtype)), piece.dtype,
                                      run.size(), dtype, uploader.threads, buffer);
                            });
  }
  return {first_output, values};
}

}  // namespace

CudaWeight::CudaWeight(const Matrix& matrix, DType activations, const Uploader& uploader) : Weight(matrix) {
  const auto held_dtype = [&](const MatrixPiece& piece) {
    return activations == DType::f32 ? piece.dtype : activations;
  };
  for (auto first = matrix.pieces.begin(); first != matrix.pieces.end();) {
    const auto end = std::find_if_not(first, matrix.pieces.end(), [&](const MatrixPiece& piece) {
      if (first->quantized) return can_tile_together(*first, piece);
      return !piece.quantized && held_dtype(piece) == held_dtype(*first);
    });
    if (first->quantized) {
      tiled_.push_back(upload_tiles({first, end}, uploader, memory_.emplace_back()));
    } else {
      dense_.push_back(upload_dense({first, end}, held_dtype(*first), uploader, memory_.emplace_back()));
    }
    first = end;
  }
}

}  // namespace shoal::cuda
