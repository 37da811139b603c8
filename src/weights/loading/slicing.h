#pragma once

#include <vector>

#include "device/matrix.h"
#include "weights/checkpoint.h"
#include "weights/formats/format.h"
#include "weights/storage.h"
#include "weights/tensor_table.h"

namespace shoal {

// Where a MatrixPiece lies in the flattened tensor, and in the rank's matrix.
struct PieceCut {
  Window window;  // counted in values
  int64_t lead = 0;
  int64_t first_output = 0;
  int64_t output_step = 1;

  // Fills in the geometry of a piece that has only its contents.
  MatrixPiece shape(MatrixPiece piece) const;
};

// Pre-split checkpoints store these pieces, so the cuts are part of their format.
std::vector<PieceCut> cut_into_pieces(const TensorSpec& tensor, const Storage& storage, const Slice& slice);

PieceReader piece_reader(const Checkpoint& checkpoint, const TensorSpec& tensor, const Storage& storage,
                         int threads);

// Reads any slice of a matrix into host memory, exactly and in the form that `storage` names. If that is
// 4-bit and the file's is not, it is quantized on `threads` threads, to the same codes whatever the slice.
Matrix read_matrix(const Checkpoint& checkpoint, const TensorSpec& tensor, const Storage& storage,
                   const Slice& slice, int threads);

// For a reordered matrix: the input that each column of the slice multiplies.
std::vector<int32_t> read_input_order(const Checkpoint& checkpoint, const TensorSpec& tensor,
                                      const Storage& storage, const Slice& slice);

std::vector<float> read_floats(const Checkpoint& checkpoint, const TensorSpec& tensor, const Slice& slice);

}  // namespace shoal
