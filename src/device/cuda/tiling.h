#pragma once

#include <span>

#include "device/cuda/reservation.h"
#include "device/cuda/staging.h"
#include "device/cuda/tiles.h"

namespace shoal::cuda {

// A weight's way to the GPU.
struct Uploader {
  Staging& staging;
  Reservation& reservation;
  int threads;
};

// Whether both pieces are quantized and differ only in what a TileHeader holds.
bool can_tile_together(const MatrixPiece& a, const MatrixPiece& b);

// Reorders the pieces on their way through the pinned buffers. `memory` receives all that the result points
// to.
TiledMatrix upload_tiles(std::span<const MatrixPiece> pieces, const Uploader& uploader, Memory& memory);

}  // namespace shoal::cuda
